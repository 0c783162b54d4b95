//! Pages of tasks. The monitor finds them, and then each is read by its id.

use axum::Json;
use axum::extract::State;
use fencepost_client::admin::{Explanation, Listed, Search};
use fencepost_client::run::HandoffStatus;
use fencepost_client::{self as client, Client, TaskId};
use futures::{StreamExt, stream};
use serde::{Deserialize, Serialize};

use super::excerpt::{LONG_BYTES, Question, SHORT_BYTES, clip};
use super::monitor;
use crate::optional::With;
use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::Query;
use crate::sidecar::problem::{Code, Problem, Result};

pub const QUESTION_SUBJECT: &str = "_run.question";
const ROWS: usize = 50;
/// For pages that read each of their tasks.
const DETAILED_ROWS: usize = 25;
/// How many questions one request looks through for those that a limited token may read.
const QUESTIONS_EXAMINED: usize = 500;
const READS_IN_FLIGHT: usize = 16;

#[derive(Serialize)]
pub struct Paged<T> {
    pub items: Vec<T>,
    next: Option<String>,
}

/// A row that stays in its listing even if its records cannot be read.
#[derive(Serialize)]
pub struct Detailed<T> {
    #[serde(flatten)]
    listed: Listed,
    detail: Option<T>,
    problem: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Filter {
    text: Option<String>,
    subject: Option<String>,
    state: Option<client::State>,
    after: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct After {
    after: Option<String>,
}

impl Filter {
    fn search(self) -> Search {
        (Search::new().with(self.text, Search::text).with(self.subject, Search::subject))
            .with(self.state, Search::state)
            .with(self.after, Search::after)
    }
}

async fn find(app: &App, caller: &Caller, search: Search) -> Result<Paged<Listed>> {
    caller.has(Verb::Read)?;
    let page = monitor(app)?.search(&search, |subject| caller.sees(subject)).await?;
    Ok(Paged { items: page.tasks, next: page.next })
}

async fn detailed<T, F: Future<Output = Result<T>>>(
    app: &App,
    page: Paged<Listed>,
    read: impl Fn(Client, TaskId) -> F,
) -> Result<Json<Paged<Detailed<T>>>> {
    let client = app.client()?;
    let reads: Vec<_> = page.items.iter().map(|row| read(client.clone(), row.id.clone())).collect();
    let details: Vec<_> = stream::iter(reads).buffered(READS_IN_FLIGHT).collect().await;
    let rows = page.items.into_iter().zip(details).map(|(listed, detail)| match detail {
        Ok(detail) => Ok(Detailed { listed, detail: Some(detail), problem: None }),
        Err(outage) if outage.code == Code::Unavailable => Err(outage),
        Err(problem) => Ok(Detailed { listed, detail: None, problem: Some(problem.detail) }),
    });
    Ok(Json(Paged { items: rows.collect::<Result<_>>()?, next: page.next }))
}

pub async fn tasks(
    State(app): State<App>,
    caller: Caller,
    Query(filter): Query<Filter>,
) -> Result<Json<Paged<Listed>>> {
    find(&app, &caller, filter.search().limit(ROWS)).await.map(Json)
}

pub async fn dead_letters(
    State(app): State<App>,
    caller: Caller,
    Query(mut filter): Query<Filter>,
) -> Result<Json<Paged<Detailed<Explanation>>>> {
    filter.state.get_or_insert(client::State::Failed);
    let page = find(&app, &caller, filter.search().limit(DETAILED_ROWS)).await?;
    let explain = async |client: Client, id: TaskId| {
        let mut explanation = Box::pin(client.task(&id)?.explain()).await?;
        explanation.blocked_by = None;
        clip(&mut explanation.now, SHORT_BYTES);
        Ok(explanation)
    };
    detailed(&app, page, explain).await
}

pub async fn handoffs(
    State(app): State<App>,
    caller: Caller,
    Query(After { after }): Query<After>,
) -> Result<Json<Paged<Detailed<HandoffStatus>>>> {
    let search = Search::new().handed_off().with(after, Search::after).limit(DETAILED_ROWS);
    let own = async |client: Client, id: TaskId| {
        let chain = Box::pin(client.task(&id)?.handoffs()).await?;
        let gone = || Problem::new(Code::NotFound, "it has no successor now");
        chain.into_iter().find(|handoff| handoff.from == id).ok_or_else(gone)
    };
    detailed(&app, find(&app, &caller, search).await?, own).await
}

pub async fn inbox(
    State(app): State<App>,
    caller: Caller,
    Query(After { after }): Query<After>,
) -> Result<Json<Paged<Detailed<Question>>>> {
    let read = async |client: Client, id: TaskId| {
        Ok(Question::of(Box::pin(client.question(&id)?.status()).await?, LONG_BYTES))
    };
    detailed(&app, open_questions(&app, &caller, after, DETAILED_ROWS).await?, read).await
}

/// A question counts by the task that asked it, which the monitor does not know.
async fn open_questions(
    app: &App,
    caller: &Caller,
    after: Option<String>,
    wanted: usize,
) -> Result<Paged<Listed>> {
    caller.has(Verb::Read)?;
    let (client, mut found) = (app.client()?, Paged { items: Vec::new(), next: after });
    for _ in 0..QUESTIONS_EXAMINED.div_ceil(wanted) {
        // A new one must not push away the one that is being read.
        let open =
            Search::new().subject(QUESTION_SUBJECT).state(client::State::Waiting).oldest_first();
        let search = open.with(found.next.take(), Search::after).limit(wanted);
        let page = monitor(app)?.search(&search, |_| true).await?;
        let checks: Vec<_> = page.tasks.iter().map(|row| caller.reads(client, &row.id)).collect();
        let verdicts: Vec<_> = stream::iter(checks).buffered(READS_IN_FLIGHT).collect().await;
        for (row, verdict) in page.tasks.into_iter().zip(verdicts) {
            match verdict.map_err(Problem::from) {
                Ok(true) => found.items.push(row),
                Err(outage) if outage.code == Code::Unavailable => return Err(outage),
                _ => {}
            }
        }
        found.next = page.next;
        if found.next.is_none() || found.items.len() >= wanted {
            break;
        }
    }
    Ok(found)
}
