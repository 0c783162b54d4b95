//! `fencepost inbox` and `answer`

mod answer;
mod view;

use std::future::ready;
use std::process::ExitCode;

use anyhow::{Result, bail};
use fencepost_client::run::Question;
use fencepost_client::{Client, ErrorKind, TaskId};
use futures::{Stream, StreamExt, TryStreamExt};

pub use self::answer::{Args as AnswerArgs, choose, run as answer};
use super::output::{self, table::Pages};
use super::{Global, value};

const PAGE_ROWS: usize = 500;
/// A shorter start of a hash could too easily be a slip.
const PREFIX_CHARACTERS_MIN: usize = 4;

#[derive(clap::Args)]
pub struct Args {
    /// Print this question in full: its id, or the start of the part after the last dot
    id: Option<String>,
    /// List closed questions too, and those that a task has
    #[arg(long, conflicts_with = "id")]
    all: bool,
}

pub async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let client = global.connection.connect().await?;
    match args.id {
        Some(id) if global.json => output::print_json(&find(&client, &id).await?)?,
        Some(id) => output::print(view::full(&find(&client, &id).await?))?,
        None => list(&client, args.all, global).await?,
    }
    Ok(ExitCode::SUCCESS)
}

async fn list(client: &Client, all: bool, global: &Global) -> Result<()> {
    let questions = readable(if all { client.questions() } else { client.inbox() });
    let (mut batches, mut pages) = (questions.chunks(PAGE_ROWS), Pages::new());
    let mut header = Some(view::HEADER.map(String::from));
    while !output::stdout_is_closed()
        && let Some(batch) = batches.next().await
    {
        let batch = batch.into_iter().collect::<Result<Vec<_>, _>>()?;
        if global.json {
            batch.iter().try_for_each(output::print_json)?;
        } else {
            output::print(
                pages.render(header.take().into_iter().chain(batch.iter().map(view::row))),
            )?;
        }
    }
    match header {
        _ if global.json => {}
        Some(_) => output::note(format!("the inbox of {} is empty", client.namespace().name)),
        None => {
            output::note("`fencepost inbox ID` shows one; `fencepost answer ID ANSWER` answers it")
        }
    }
    Ok(())
}

/// Leaves out, with a warning, those that can't be read.
fn readable<S>(questions: S) -> impl Stream<Item = S::Item> + Unpin
where
    S: Stream<Item = fencepost_client::Result<Question>> + Unpin,
{
    questions.filter(|question| match question {
        Err(cause) if matches!(cause.kind(), ErrorKind::Corrupt | ErrorKind::Unsupported) => {
            output::note(format!("warning: skipping a record: {cause}"));
            ready(false)
        }
        _ => ready(true),
    })
}

async fn find(client: &Client, given: &str) -> Result<Question> {
    let given = given.trim();
    if let Ok(id) = given.parse::<TaskId>() {
        return Ok(client.question(id)?.status().await?);
    }
    let start = given.rsplit('.').next().unwrap_or(given);
    if start.len() < PREFIX_CHARACTERS_MIN {
        bail!("give a question's id, or at least {PREFIX_CHARACTERS_MIN} characters of its hash");
    }
    let matches = readable(client.questions()).try_filter(|question| {
        let id = &question.id;
        ready(
            id.as_str().starts_with(given) && given.contains('.')
                || value::hash(id).starts_with(given),
        )
    });
    let mut found: Vec<_> = matches.take(2).try_collect().await?;
    match (found.pop(), found.pop()) {
        (Some(question), None) => Ok(question),
        (Some(one), Some(other)) => bail!("{given:?} could be {} or {}", one.id, other.id),
        (None, _) => bail!("no question's id starts with {given:?}; `fencepost inbox` lists them"),
    }
}
