//! `fencepost run ask` and `approve`

use std::time::Duration;

use anyhow::Result;
use fencepost_client::run::{Answer, Answerer, Ask};
use fencepost_client::{FencedTask, Payload, TaskId};
use serde::Serialize;
use serde_json::value::RawValue;

use crate::cli::optional::With;
use crate::cli::parent::parking;
use crate::cli::{Global, duration, inbox, inside, output, value};

#[derive(clap::Args)]
pub struct Common {
    /// Any name; with other content, the same name is a new question
    name: String,
    /// What is asked
    prompt: String,
    /// When it closes [default: nine tenths of the time that the task has left]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    deadline: Option<Duration>,
}

#[derive(clap::Args)]
pub struct Question {
    #[command(flatten)]
    common: Common,
    /// What the one who answers should see: JSON text, @FILE, or -
    #[arg(long, value_name = "JSON", allow_negative_numbers = true)]
    details: Option<String>,
    /// Allow this answer, a word or JSON text, and no unlisted one; may be repeated
    #[arg(long, value_name = "ANSWER", allow_negative_numbers = true)]
    option: Vec<String>,
    /// The answer at the deadline; with none, this then fails
    #[arg(long, value_name = "ANSWER", allow_negative_numbers = true)]
    default: Option<String>,
    /// Ask a person, not the parent
    #[arg(long)]
    person: bool,
}

#[derive(clap::Args)]
pub struct Approval {
    #[command(flatten)]
    common: Common,
    /// Exactly what is to be allowed: JSON text, @FILE, or -
    #[arg(allow_negative_numbers = true)]
    action: String,
}

#[derive(Serialize)]
struct Reply<'a> {
    id: &'a TaskId,
    answer: &'a RawValue,
    answerer: Answerer,
    #[serde(skip_serializing_if = "Option::is_none")]
    by: Option<&'a str>,
}

pub async fn question(args: &Question, me: &FencedTask, global: &Global) -> Result<()> {
    let options = args.option.iter().map(|option| value::word_or_json(option));
    let options = options.collect::<Result<Vec<_>>>()?;
    let mut ask = Ask::question(&args.common.prompt).options(options.clone());
    if let Some(details) = &args.details {
        ask = ask.details(value::read(details, false).await?);
    }
    if let Some(default) = &args.default {
        ask = ask.default(inbox::choose(default, &options).await?);
    }
    let ask = if args.person { ask.for_person() } else { ask };
    let answer = wait(&args.common, ask, me, global).await?.value;
    match global.json {
        true => Ok(()),
        false => output::replay(&value::printed_line(&answer)),
    }
}

pub async fn approval(args: &Approval, me: &FencedTask, global: &Global) -> Result<()> {
    let ask = Ask::approval(&args.common.prompt, value::read(&args.action, false).await?);
    let answer = wait(&args.common, ask, me, global).await?;
    match (answer.value.decode()?, answer.by) {
        (true, _) => Ok(()),
        (false, Some(by)) => Err(inside::for_good(format!("{by:?} did not approve"))),
        (false, None) => Err(inside::for_good("nobody approved in time")),
    }
}

async fn wait(
    args: &Common,
    ask: Ask,
    me: &FencedTask,
    global: &Global,
) -> Result<Answer<Payload>> {
    let ask = ask.with(args.deadline, Ask::deadline);
    let pending = parking(me, || me.ask(&args.name, ask.clone())).await?;
    let answered: Answer<Payload> = parking(me, || pending.answer()).await?;
    if global.json {
        let answer = serde_json::from_slice(answered.value.as_bytes())?;
        let (id, answerer, by) = (pending.id(), answered.answerer, answered.by.as_deref());
        output::print_json(&Reply { id, answer, answerer, by })?;
    }
    Ok(answered)
}
