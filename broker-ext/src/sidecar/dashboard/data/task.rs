//! One task, with all that its timeline is made of.

use axum::Json;
use axum::extract::State;
use fencepost_client::admin::Explanation;
use fencepost_client::run::HandoffStatus;
use fencepost_client::step::StepStatus;
use fencepost_client::{Task, TaskHandle};
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use serde_json::{Value, json};

use super::excerpt::{Excerpt, LONG_BYTES, Question, SHORT_BYTES, clip};
use super::listings::QUESTION_SUBJECT;
use super::sharing::First;
use crate::sidecar::App;
use crate::sidecar::access::{Caller, Verb};
use crate::sidecar::extract::Path;
use crate::sidecar::problem::{Code, Problem, Result};
use crate::sidecar::routes::readable_explanation;

const STEPS_MAX: usize = 200;
const QUESTIONS_MAX: usize = 50;

#[derive(Serialize)]
pub struct TaskPage {
    /// Without its content.
    task: Task,
    explanation: Option<Explanation>,
    contents: Vec<Content>,
    /// If the task is one. This is where a long one is read whole.
    question: Option<Question>,
    steps: Vec<Value>,
    questions: Vec<Question>,
    handoffs: Vec<HandoffStatus>,
    gaps: Gaps,
}

#[derive(Serialize)]
struct Content {
    name: String,
    #[serde(flatten)]
    excerpt: Excerpt,
}

/// What the page leaves out. A damaged part must not hide the rest.
#[derive(Default, Serialize)]
struct Gaps(Vec<String>);

impl Gaps {
    fn part<T>(&mut self, name: &str, read: Result<T, impl Into<Problem>>) -> Result<Option<T>> {
        match read.map_err(Into::into) {
            Ok(part) => return Ok(Some(part)),
            Err(outage) if outage.code == Code::Unavailable => return Err(outage),
            Err(problem) => self.0.push(format!("its {name} cannot be read: {}", problem.detail)),
        }
        Ok(None)
    }

    fn list<T>(&mut self, name: &str, read: Result<First<T>>) -> Result<Vec<T>> {
        let Some(First { items, truncated, unreadable }) = self.part(name, read)? else {
            return Ok(Vec::new());
        };
        self.0
            .extend(truncated.then(|| format!("only its first {} {name} are shown", items.len())));
        self.0
            .extend((unreadable > 0).then(|| format!("{unreadable} of its {name} cannot be read")));
        Ok(items)
    }
}

pub async fn task(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<TaskPage>> {
    let (handle, client) = (caller.task(&app, Verb::Read, &id).await?, app.client()?);
    let (mut task, mut gaps) = (Box::pin(handle.status()).await?, Gaps::default());
    let mut contents = take_contents(&mut task);
    let mut question = None;
    if task.id.subject() == QUESTION_SUBJECT {
        question = Some(Question::of(Box::pin(client.question(&id)?.status()).await?, usize::MAX));
        contents.clear();
    }
    let questions = handle.questions().map_ok(|asked| Question::of(asked, LONG_BYTES)).boxed();
    let (explanation, steps, questions, handoffs) = tokio::join!(
        Box::pin(readable_explanation(&app, &caller, &id)),
        First::of(handle.steps().map_ok(abridged).boxed(), STEPS_MAX),
        First::of(questions, QUESTIONS_MAX),
        Box::pin(own_handoffs(&handle)),
    );
    Ok(Json(TaskPage {
        explanation: gaps.part("explanation", explanation)?,
        steps: gaps.list("steps", steps)?,
        questions: gaps.list("questions", questions)?,
        handoffs: gaps.part("handoffs", handoffs)?.unwrap_or_default(),
        task,
        contents,
        question,
        gaps,
    }))
}

/// The one that made it and the one that it made. Whoever may read either side may see those.
async fn own_handoffs(task: &TaskHandle) -> Result<Vec<HandoffStatus>> {
    let mut chain = task.handoffs().await?;
    chain.retain(|handoff| [&handoff.from, &handoff.to].contains(&task.id()));
    Ok(chain)
}

fn take_contents(task: &mut Task) -> Vec<Content> {
    let instructions = task.instructions.take().map(|text| Content {
        name: "Instructions".to_owned(),
        excerpt: Excerpt::of_json(&json!(text).to_string(), LONG_BYTES),
    });
    let own = [
        ("Result", task.result.take()),
        ("Proposed result", task.proposal.take().map(|proposal| proposal.result)),
        ("Progress", task.progress.take()),
        ("Payload", task.payload.take()),
    ];
    let own = own.into_iter().filter_map(|(name, content)| {
        Some(Content { name: name.to_owned(), excerpt: Excerpt::of(&content?, LONG_BYTES) })
    });
    let inputs = std::mem::take(&mut task.inputs).into_iter().map(|input| Content {
        name: format!("Input: {}", input.name),
        excerpt: Excerpt::of(&input.content, SHORT_BYTES),
    });
    own.chain(instructions).chain(inputs).collect()
}

fn abridged(mut step: StepStatus) -> Value {
    let result = step.result.take().map(|result| Excerpt::of(&result, SHORT_BYTES));
    if let Some(error) = &mut step.error {
        clip(error, SHORT_BYTES);
    }
    let mut step = json!(step);
    step["result"] = json!(result);
    step
}
