//! What a command inside `work` can do in its run.
//!
//! Its stdout is its task's result, so these print only what they were asked to fetch.

use std::time::Duration;

use anyhow::Result;
use fencepost_client::run::Child;

use super::{ask, children};
use crate::cli::optional::With;
use crate::cli::parent::{end_attempt, parking};
use crate::cli::{Global, brief, duration, inbox, inside, step, value};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Inside `work`: start children under a name, once
    Spawn(Box<children::Spawn>),
    /// Inside `work`: park until the children with this name are done, and print their results
    Join(children::Join),
    /// Inside `work`: cancel the children with this name that have not ended
    Cancel {
        /// The name that they were spawned under
        name: String,
    },
    /// Inside `work`: have a child's task done again, and print the name to join it by
    Reject {
        /// The child's id
        child: String,
        /// Why; it must be new in this chain
        #[arg(long)]
        reason: String,
    },
    /// Inside `work`: park until this long after the first call with this name
    Sleep {
        /// Any name that no other sleep or spawn of this task has
        name: String,
        /// How long
        #[arg(value_parser = duration::parse)]
        duration: Duration,
    },
    /// Inside `work`: ask upwards, park until there is an answer, and print it
    Ask(ask::Question),
    /// Inside `work`: park until a person allows exactly this action; exit 1 if none does
    Approve(ask::Approval),
    /// Inside `work`: answer a question that `run join --questions` has brought
    Answer {
        /// The question's id
        question: String,
        /// An option, a word, JSON text, @FILE, or -
        #[arg(allow_negative_numbers = true)]
        answer: String,
    },
    /// Inside `work`: pass such a question to this task's parent, or to a person
    PassUp {
        /// The question's id
        question: String,
    },
    /// Inside `work`: take from the run's budget, once for each name
    Charge {
        /// Any name that no other charge of this task has
        name: String,
        /// Such as tokens or cents
        unit: String,
        /// How much
        #[arg(value_parser = value::amount, allow_negative_numbers = true)]
        amount: u64,
    },
    /// Inside `work`: give back the unused part of a charge, once
    Refund {
        /// The charge's name
        name: String,
        /// How much
        #[arg(value_parser = value::amount, allow_negative_numbers = true)]
        amount: u64,
    },
    /// Inside `work`: declare how far the whole run has come
    Advance {
        /// A number that rises
        #[arg(value_parser = value::amount, allow_negative_numbers = true)]
        progress: u64,
    },
    /// Inside `work`: end this task's part, and pass the work on with its last checkpoint
    Handoff {
        /// The successor's subject
        subject: String,
        /// JSON text, @FILE, or - for standard input
        #[arg(allow_negative_numbers = true)]
        payload: String,
        /// Why; it must be new in this chain
        #[arg(long)]
        reason: String,
        /// Expire the successor unless it has ended by then [default: this task's deadline]
        #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
        deadline: Option<Duration>,
        #[command(flatten)]
        brief: brief::Args,
    },
}

pub async fn run(command: Command, global: &Global) -> Result<()> {
    let (id, fence) = (inside::task_id()?, inside::fence()?);
    let client = global.connection.connect().await?;
    let me = &client.task(id)?.under(fence);
    match command {
        Command::Spawn(args) => children::spawn(&args, &client, me, global).await,
        Command::Join(args) => children::join(&args, me, global).await,
        Command::Cancel { name } => {
            parking(me, async || me.children(&name).await?.cancel().await).await
        }
        Command::Reject { child, reason } => children::reject(&child, &reason, me, global).await,
        Command::Sleep { name, duration } => parking(me, || me.sleep(&name, duration)).await,
        Command::Ask(args) => ask::question(&args, me, global).await,
        Command::Approve(args) => ask::approval(&args, me, global).await,
        Command::Answer { question, answer } => {
            let question = client.question(question.trim())?.status().await?;
            let answer = inbox::choose(&answer, &question.options).await?;
            parking(me, || me.answer(&question.id, answer.clone())).await
        }
        Command::PassUp { question } => parking(me, || me.pass_up(question.trim())).await,
        Command::Charge { name, unit, amount } => {
            parking(me, || me.charge(&name, &unit, amount)).await
        }
        Command::Refund { name, amount } => parking(me, || me.refund(&name, amount)).await,
        Command::Advance { progress } => parking(me, || me.advance(progress)).await,
        Command::Handoff { subject, payload, reason, deadline, brief } => {
            brief.check(&payload)?;
            let brief = brief.read(&Default::default(), Some(&client)).await?;
            let payload = step::read_json("payload", &payload, &client).await?;
            let to = brief.child(Child::new(subject, payload)).with(deadline, Child::deadline);
            end_attempt(me, parking(me, || me.prepare_handoff(to.clone(), &reason, None)).await?)
                .await
        }
    }
}
