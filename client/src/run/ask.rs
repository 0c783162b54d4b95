//! A task's side of questions: asking upwards, and answering from above.

use std::time::Duration;

use serde_json::value::RawValue;

use super::inbox;
use super::join::Children;
use super::spawn::Member;
use super::tend::{By, tend};
use super::{lineage, questions};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::id::{Frames, TaskId};
use crate::protocol::limits::{QUESTION_BYTES_MAX, SMALL_CONTENT_BYTES_MAX};
use crate::protocol::payload::{Body, FromPayload, IntoPayload, Payload};
use crate::protocol::run::QUESTION_SUBJECT;
use crate::protocol::run::link::{Link, Role};
use crate::protocol::run::question::{self, Answerer, Asked, Asking, With};
use crate::protocol::run::tally::Need;
use crate::protocol::task::policy::Wishes;
use crate::step::owner::FencedTask;
use crate::trust::Signer;

/// A question or an approval that is yet to be asked. Its content must be JSON.
#[derive(Clone, Debug)]
#[must_use]
pub struct Ask {
    kind: &'static str,
    prompt: String,
    details: Option<Result<Payload>>,
    options: Vec<Result<Payload>>,
    default: Option<Result<Payload>>,
    deadline: Option<Duration>,
    to: Option<Result<With>>,
}

/// A question that has been asked. Several can be open at once.
#[derive(Clone, Debug)]
pub struct Pending {
    id: TaskId,
    children: Children,
}

/// An answer, and who gave it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer<T> {
    /// The answer.
    pub value: T,
    /// Whether it came from a person, a task or the default.
    pub answerer: Answerer,
    /// The person's name, or the task's id.
    pub by: Option<String>,
    /// Who signed it.
    pub signer: Option<Signer>,
}

impl Ask {
    /// A question for the task's parent, or if it has none, for a person.
    pub fn question(prompt: impl Into<String>) -> Self {
        let (details, options, default, deadline, to) = Default::default();
        Self { kind: "question", prompt: prompt.into(), details, options, default, deadline, to }
    }

    /// Asks a person to allow exactly `action`. The answer is `true` or `false`, and `false` by default.
    pub fn approval(prompt: impl Into<String>, action: impl IntoPayload) -> Self {
        let question = Self { kind: "approval", ..Self::question(prompt) };
        question.details(action).options([true, false]).default(false).for_person()
    }

    /// What the one who answers should see.
    pub fn details(mut self, details: impl IntoPayload) -> Self {
        self.details = Some(details.into_payload());
        self
    }

    /// Allows only these answers.
    pub fn options(mut self, options: impl IntoIterator<Item = impl IntoPayload>) -> Self {
        self.options = options.into_iter().map(IntoPayload::into_payload).collect();
        self
    }

    /// The answer at the deadline, of up to 8 KiB. With none, the wait then fails.
    pub fn default(mut self, answer: impl IntoPayload) -> Self {
        self.default = Some(answer.into_payload());
        self
    }

    /// It is cut to the task's own deadline. Default: nine tenths of the time that the task has left.
    pub fn deadline(mut self, deadline: Duration) -> Self {
        self.deadline = Some(deadline);
        self
    }

    /// Goes straight to a person.
    pub fn for_person(mut self) -> Self {
        self.to = Some(Ok(With::Person));
        self
    }

    /// Goes straight to this ancestor. Any other task is refused: questions go up only.
    pub fn to(mut self, ancestor: impl AsRef<str>) -> Self {
        self.to = Some(
            ancestor.as_ref().parse().map(With::Task).map_err(|cause: Error| cause.about("to")),
        );
        self
    }

    fn asked(&self) -> Result<Asked> {
        let raw = |content: &Result<Payload>| {
            let json = content
                .clone()?
                .as_json()
                .and_then(|text| RawValue::from_string(text.to_owned()).ok());
            json.ok_or_else(|| Error::invalid("a question's content must be JSON, not raw bytes"))
        };
        if self.prompt.trim().is_empty() {
            return Err(Error::invalid("a question needs a prompt").about("prompt"));
        }
        Ok(Asked {
            kind: self.kind.to_owned(),
            prompt: self.prompt.clone(),
            details: self.details.as_ref().map(raw).transpose()?,
            options: self.options.iter().map(raw).collect::<Result<_>>()?,
        })
    }
}

impl FencedTask {
    /// See [`Attempt::ask`](crate::Attempt::ask).
    pub async fn ask(&self, name: &str, ask: Ask) -> Result<Pending> {
        self.parking(|| self.post(name, &ask)).await
    }

    async fn post(&self, name: &str, ask: &Ask) -> Result<Pending> {
        let (store, task) = (&self.0.store, self.task().await?);
        let (asked, default) = (ask.asked()?, ask.default.clone().transpose()?);
        if let Some(default) = &default {
            let fits = default
                .check_size("default", SMALL_CONTENT_BYTES_MAX)
                .and_then(|()| asked.check_answer(default));
            fits.map_err(|cause| cause.about("default"))?;
        }
        let payload = asked.into_payload()?;
        payload.check_size("question", QUESTION_BYTES_MAX)?;
        let to = ask.to.clone().unwrap_or_else(|| Ok(question::above(task)))?;
        if let (With::Task(id), Some(_)) = (&to, &ask.to) {
            let line = lineage::ancestry(store, task).await?;
            if id == task.id() || line.iter().all(|above| above.id() != id) {
                let message = format!(
                    "{id} is not above {}: questions go up only, so ask the parent that both share",
                    task.id()
                );
                return Err(Error::invalid(message).about("to"));
            }
        }
        let mut hash = Frames::default();
        hash.push(name).push_content(&payload)?;
        default.as_ref().map(|default| hash.push_content(default)).transpose()?;
        // An answer that a task gave must not stand for a person's.
        hash.push([u8::from(to == With::Person)]);
        let content = TaskId::of_hash(QUESTION_SUBJECT, &hash.finish());
        let mut above = Vec::new();
        if let With::Task(first) = &to
            && store.requires_signatures()
        {
            let line = lineage::ancestry(store, task).await?;
            let upwards = line.iter().rev().skip_while(|task| task.id() != first);
            above.extend(
                upwards
                    .map(|task| task.ruled_by().to_owned())
                    .collect::<std::collections::BTreeSet<_>>(),
            );
        }
        let question = Some(Asking { to, default: default.as_ref().map(Body::inline), above });
        let link = Link { question, ..Link::new(task.kin(), Role::UNPLACED) };
        let wishes = Wishes { deadline: ask.deadline, ..Wishes::default() };
        crate::protocol::name::token("name", name)?;
        let name = format!("{:.100} #{}", name, content.hash());
        let member = Member {
            subject: QUESTION_SUBJECT.to_owned(),
            payload,
            wishes,
            link,
            content: content.clone(),
            submit: None,
        };
        let children = Box::pin(self.spawn_members(&name, vec![member], false)).await?;
        Ok(Pending { id: children.ids().pop().unwrap_or(content), children })
    }

    /// See [`Attempt::answer`](crate::Attempt::answer).
    pub async fn answer(&self, question: impl AsRef<str>, answer: impl IntoPayload) -> Result<()> {
        let (id, answer): (TaskId, _) = (question.as_ref().parse()?, answer.into_payload()?);
        self.parking(async || {
            self.turn(|_| ()).await?;
            let me = With::Task(self.0.id.clone());
            inbox::answer(&self.0.store, &id, &answer, &me, self.0.id.to_string()).await.map(drop)
        })
        .await
    }

    /// See [`Attempt::pass_up`](crate::Attempt::pass_up).
    pub async fn pass_up(&self, question: impl AsRef<str>) -> Result<()> {
        let id: TaskId = question.as_ref().parse()?;
        self.parking(async || {
            let (store, above) = (&self.0.store, question::above(self.task().await?));
            self.turn(|_| ()).await?;
            let (mut seen, me) = (store.see(&id, None).await?, With::Task(self.0.id.clone()));
            let pass = |task: &_, state: &_| {
                question::check_open(task, state, &me)
                    .map(|()| Some(questions::passed(state, above.clone())))
            };
            store.change(&mut seen, pass).await?;
            tend(store, seen, By::Other).await.map(drop)
        })
        .await
    }
}

impl Pending {
    /// The question's id, by which a person answers it.
    pub fn id(&self) -> &TaskId {
        &self.id
    }

    /// Parks the task until there is an answer. If the deadline passes with no default, or the
    /// question is cancelled, this fails as [`ErrorKind::ChildFailed`].
    pub async fn answer<T: FromPayload>(&self) -> Result<Answer<T>> {
        let owner = &self.children.owner;
        let ended = owner.parking(async || {
            let end = self.children.ends(Need::Ended, false).await?.pop();
            Ok((end, owner.0.store.see(&self.id, None).await?.current.record))
        });
        let (end, state) = ended.await?;
        let (value, error) = end.map(|end| (end.result, end.error)).unwrap_or_default();
        let unanswered = || {
            Error::new(
                ErrorKind::ChildFailed,
                format!("the question {} got no answer: {}", self.id, error.unwrap_or_default()),
            )
        };
        Ok(Answer {
            value: T::from_payload(value.ok_or_else(unanswered)?)?,
            answerer: state.ties().answerer.unwrap_or(Answerer::Default),
            by: state.outcome()?.and_then(|outcome| outcome.by),
            signer: Signer::of_state(&owner.0.store.charter(), &state),
        })
    }
}
