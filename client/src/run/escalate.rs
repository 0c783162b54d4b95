//! Escalations: questions that Fencepost itself puts to a person, each once.

use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, TryStreamExt};
use serde::Deserialize;
use serde_json::value::to_raw_value;
use serde_json::{Value, json};

use super::kin::Draft;
use super::tend::{By, tend};
use super::{budget, cancel, questions};
use crate::client::Client;
use crate::error::{ErrorKind, Result};
use crate::protocol::payload::{Body, IntoPayload, Payload};
use crate::protocol::run::QUESTION_SUBJECT;
use crate::protocol::run::after::{self, Reprieve};
use crate::protocol::run::link::{Kin, Link, Role};
use crate::protocol::run::question::{Action, Asked, Asking, Decision, Trouble, With};
use crate::protocol::task::history::Cause;
use crate::protocol::task::policy::Wishes;
use crate::protocol::task::record::StoredTask;
use crate::step::{Settlement, StepState};
use crate::store::{Seen, Store};
use crate::{FailedAttempt, TaskHandle};

/// How many of the task's failed attempts go into the evidence.
const ATTEMPTS_SHOWN: usize = 5;

pub(super) struct Escalation<'a> {
    pub about: &'a StoredTask,
    pub trouble: Trouble,
    /// Tells it from other escalations of this kind about the same task.
    pub occasion: (&'a str, u64),
    pub prompt: String,
    pub evidence: Value,
    pub actions: &'a [Action],
    /// By default, and at most, as long as a task may take.
    pub span: Option<Duration>,
}

pub(super) fn kin(about: &StoredTask, trouble: Trouble, (name, number): (&str, u64)) -> Kin {
    about.kin().derive(QUESTION_SUBJECT, &trouble.to_string(), name, number)
}

impl Escalation<'_> {
    /// Raises it unless that has been done, and returns it as it stands.
    pub async fn raise(self, store: &Arc<Store>) -> Result<Seen> {
        let Self { about, trouble, occasion, prompt, evidence, actions, span } = self;
        let mut policy =
            store.settle(&Wishes { run: Some(about.terms_below(1)), ..Wishes::default() })?;
        policy.deadline_ms = span.unwrap_or(Duration::MAX).min(policy.deadline_ms.get()).into();
        let options = actions.iter().flat_map(to_raw_value).collect();
        let asked = Asked {
            kind: "escalation".to_owned(),
            prompt,
            details: to_raw_value(&evidence).ok(),
            options,
        };
        let default = Some(Body::inline(&actions.last().into_payload()?));
        let link = Link {
            question: Some(Asking { to: With::Person, default, above: Vec::new() }),
            ..Link::new(
                about.kin(),
                Role::Escalation { trouble, occasion: (occasion.0.to_owned(), occasion.1) },
            )
        };
        let (kin, payload) = (kin(about, trouble, occasion), asked.into_payload()?);
        let trace = about.submission.trace.clone();
        let draft = Draft { trace, ..Draft::new(kin, payload, policy, link, store.now()) };
        let seen = store.make(&draft).await?;
        if !seen.current.record.state.is_final() && !seen.current.record.ties().delivered {
            tend(store, seen.clone(), By::Other).await?;
        }
        Ok(seen)
    }
}

fn handle(store: &Arc<Store>, task: &StoredTask) -> TaskHandle {
    TaskHandle::new(Client { store: store.clone() }, task.id().clone(), None)
}

/// The escalation that decides whether a task that has ended runs again.
pub(super) async fn hold(
    store: &Arc<Store>,
    seen: &Seen,
    trouble: Trouble,
    span: Option<Duration>,
) -> Result<Seen> {
    let (task, state) = (&*seen.task, &seen.current.record);
    let (id, error) = (task.id(), state.outcome()?.and_then(|outcome| outcome.error));
    let attempts = state.history.0.iter().rev().take(ATTEMPTS_SHOWN).rev().map(FailedAttempt::from);
    let mut evidence =
        json!({ "state": state.state, "error": error, "attempts": attempts.collect::<Vec<_>>() });
    let prompt = match (trouble, task.link().map(|link| (&link.role, &link.parent.id))) {
        (Trouble::OutcomeUnknown, _) => {
            let unknown = handle(store, task)
                .steps()
                .try_filter(|step| std::future::ready(step.state == StepState::Unknown));
            if let Some(step) = unknown.boxed().try_next().await? {
                evidence["step"] = json!({ "name": step.name, "run": step.runs, "idempotency_key": step.idempotency_key });
            }
            format!("A step of {id} is unsafe to repeat, and may have taken effect. Did it?")
        }
        (_, Some((Role::Undo { step }, parent))) => {
            (evidence["step"], evidence["undoes"]) = (json!({ "name": step }), json!(parent));
            format!("{id} could not undo a step of {parent}. The earlier steps wait for this.")
        }
        (Trouble::NoQuorum, _) => {
            evidence["answers"] = json!(Box::pin(handle(store, task).votes()).await?.answers);
            format!("The vote {id} has no quorum. Ask again?")
        }
        (Trouble::Expired, _) => {
            format!("{id} has reached its deadline, and its parent waits for it.")
        }
        _ => format!("{id} has used up its attempts."),
    };
    let (occasion, actions) = (("", task.record.generation.into()), trouble.actions());
    Escalation { about: task, trouble, occasion, prompt, evidence, actions, span }
        .raise(store)
        .await
}

/// The escalation that the task's end calls for, if any.
pub(super) fn holding(seen: &Seen) -> Option<Kin> {
    let Reprieve::Ask(trouble) = after::reprieve(&seen.task, &seen.current.record)? else {
        return None;
    };
    Some(kin(&seen.task, trouble, ("", seen.task.record.generation.into())))
}

/// Cancels the escalation that holds the task, if it is still open.
pub(super) async fn withdraw(store: &Arc<Store>, seen: &Seen) -> Result<()> {
    let Some(kin) = holding(seen) else { return Ok(()) };
    match store.find_kin(&kin).await?.filter(|question| !question.current.record.state.is_final()) {
        Some(open) => {
            cancel::end(store, open, Cause::Cancelled, "it no longer needs an answer").await
        }
        None => Ok(()),
    }
}

/// What was decided, once the escalation has ended. One that was cancelled has its default.
pub(super) async fn decision(store: &Store, question: &Seen) -> Result<Option<Decision>> {
    let Some(outcome) = question.current.record.outcome()? else { return Ok(None) };
    let default = || question.task.link()?.question.as_ref()?.default.clone();
    let Some(answer) = outcome.result.or_else(default) else { return Ok(None) };
    Decision::parse(&store.unpack(&answer).await?).map(Some)
}

/// Settles the step that the escalation was about.
pub(super) async fn settle(
    store: &Arc<Store>,
    seen: &Seen,
    question: &Seen,
    decision: &Decision,
) -> Result<()> {
    #[derive(Deserialize)]
    struct Evidence {
        step: Step,
    }
    #[derive(Deserialize)]
    struct Step {
        name: String,
        run: u32,
    }
    let Some(Evidence { step }) = questions::details(store, question).await? else { return Ok(()) };
    let settlement = match decision.action {
        Action::Done => Settlement::Done(Payload::from_json(
            decision.result.as_ref().map_or("null", |raw| raw.get()),
        )?),
        _ => Settlement::NotDone { run: step.run },
    };
    match handle(store, &seen.task).record_settlement(&seen.task, &step.name, settlement).await {
        // Someone has settled it otherwise, or the task has moved on.
        Err(cause) if matches!(cause.kind(), ErrorKind::WrongState | ErrorKind::Held) => Ok(()),
        settled => settled.map(drop),
    }
}

/// Carries out the answer to an escalation about a whole run. Does nothing for any other task.
pub(super) async fn apply(store: &Arc<Store>, seen: &Seen) -> Result<()> {
    let Some(Link { role: Role::Escalation { trouble, .. }, .. }) = seen.task.link() else {
        return Ok(());
    };
    match (trouble, decision(store, seen).await?) {
        (Trouble::BudgetSpent, Some(decision)) => budget::decide(store, seen, &decision).await,
        (_, Some(Decision { action: Action::Cancel, .. })) => {
            match store.find_kin(&seen.task.root()).await? {
                Some(root) => {
                    cancel::end(
                        store,
                        root,
                        Cause::Cancelled,
                        &format!("cancelled in answer to {}", seen.task.id()),
                    )
                    .await
                }
                None => Ok(()),
            }
        }
        _ => Ok(()),
    }
}
