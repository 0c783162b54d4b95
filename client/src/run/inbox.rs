//! A person's side of questions, approvals and escalations.

use std::future::ready;
use std::sync::Arc;
use std::time::SystemTime;

use futures::stream::{self, BoxStream, StreamExt, TryStreamExt};
use serde::ser::{Serialize, SerializeMap, Serializer};
use serde_json::value::RawValue;

use super::tend::{By, tend};
use super::waiting::READS_IN_FLIGHT;
use super::{escalate, questions};
use crate::TaskHandle;
use crate::client::Client;
use crate::error::{Error, ErrorKind, Result, quote};
use crate::json::{Rfc3339, content, optional};
use crate::protocol::id::TaskId;
use crate::protocol::layout::task_prefix;
use crate::protocol::limits::{HOLDER_BYTES_MAX, QUESTION_BYTES_MAX};
use crate::protocol::payload::{IntoPayload, Payload};
use crate::protocol::run::QUESTION_SUBJECT;
use crate::protocol::run::link::Role;
use crate::protocol::run::question::{self, Answerer, Trouble, With};
use crate::protocol::task::lifecycle;
use crate::protocol::task::state::State;
use crate::protocol::trust::rights::NOW;
use crate::store::{Seen, Store, Walk};
use crate::trust::Signer;

/// A question, an approval or an escalation at one moment. Serialized with `serde_json`, it is what
/// the command line prints and what is published.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Question {
    /// Its id. It is derived from what was asked, so an answer covers exactly that.
    pub id: TaskId,
    /// `question`, `approval` or `escalation`.
    pub kind: String,
    /// For an escalation: what went wrong.
    pub trouble: Option<Trouble>,
    /// The task that asked, or that the escalation is about.
    pub task: TaskId,
    /// The root of that task's run.
    pub run: TaskId,
    /// What is asked.
    pub prompt: String,
    /// What is to be approved, or an escalation's evidence.
    pub details: Option<Payload>,
    /// The allowed answers. Any is, if there are none.
    pub options: Vec<Payload>,
    /// The answer at the deadline.
    pub default: Option<Payload>,
    /// When it was asked.
    pub asked_at: SystemTime,
    /// When it closes.
    pub deadline: SystemTime,
    /// `waiting` while it is open, and `succeeded` once it has an answer.
    pub state: State,
    /// The task that has it. `None` once it has reached people.
    pub with: Option<TaskId>,
    /// Its answer.
    pub answer: Option<Payload>,
    /// Where that came from.
    pub answerer: Option<Answerer>,
    /// The person's name, or the task's id.
    pub answered_by: Option<String>,
    /// Who signed the answer. The name beside it is only that agent's word.
    pub signer: Option<Signer>,
    /// When it was closed.
    pub closed_at: Option<SystemTime>,
}

/// Names one question.
#[derive(Clone, Debug)]
pub struct QuestionHandle {
    client: Client,
    id: TaskId,
}

impl Client {
    /// The open questions, approvals and escalations that wait for a person.
    pub fn inbox(&self) -> BoxStream<'static, Result<Question>> {
        self.list_questions(|seen| {
            let state = &seen.current.record;
            !state.state.is_final() && question::holder(&seen.task, state) == Some(&With::Person)
        })
    }

    /// Every retained question, whoever has it, and closed ones too.
    pub fn questions(&self) -> BoxStream<'static, Result<Question>> {
        self.list_questions(|_| true)
    }

    fn list_questions(&self, wanted: fn(&Seen) -> bool) -> BoxStream<'static, Result<Question>> {
        let (store, ids) = (self.store.clone(), format!("{QUESTION_SUBJECT}.*"));
        let load = move |id: TaskId| {
            let store = store.clone();
            async move {
                match store.find(&id).await?.filter(wanted) {
                    Some(seen) => Question::load(&store, &seen).await.map(Some),
                    None => Ok(None),
                }
            }
        };
        stream::iter(self.store.partitions.clone())
            .flat_map(move |bucket| bucket.scan(task_prefix(QUESTION_SUBJECT), &ids))
            .map_ok(move |found| load(found.id))
            .try_buffered(READS_IN_FLIGHT)
            .try_filter_map(|question| ready(Ok(question)))
            .boxed()
    }

    /// A handle on the question with this id. This only checks the id's form.
    pub fn question(&self, id: impl AsRef<str>) -> Result<QuestionHandle> {
        let id: TaskId = id.as_ref().parse()?;
        if id.subject() != QUESTION_SUBJECT {
            return Err(not_a_question(&id));
        }
        Ok(QuestionHandle { client: self.clone(), id })
    }
}

impl TaskHandle {
    /// The questions and approvals that this task has asked, open or closed, oldest first. The last
    /// is the escalation that its end has raised, if there is one.
    pub fn questions(&self) -> BoxStream<'static, Result<Question>> {
        let (store, id) = (self.client.store.clone(), self.id().clone());
        let listing = async move {
            let seen = store.see(&id, None).await?;
            let (kin, spawns) = (seen.task.kin(), store.spawns(&seen, Walk::ToShow).await?);
            let asked: Vec<_> = (spawns.iter().filter(|spawn| spawn.count == 1))
                .map(|spawn| spawn.member(&kin, 0))
                .filter(|member| member.id.subject() == QUESTION_SUBJECT)
                .chain(escalate::holding(&seen))
                .collect();
            Ok::<_, Error>(stream::iter(asked).filter_map(move |kin| {
                let store = store.clone();
                async move {
                    match store.find_kin(&kin).await.transpose()? {
                        Ok(seen) => Some(Question::load(&store, &seen).await),
                        Err(cause) => Some(Err(cause)),
                    }
                }
            }))
        };
        stream::once(listing).try_flatten().boxed()
    }
}

fn not_a_question(id: &TaskId) -> Error {
    Error::invalid(format!("{id} is not a question; the inbox lists those")).about("id")
}

impl QuestionHandle {
    /// The question as it stands now.
    pub async fn status(&self) -> Result<Question> {
        let store = &self.client.store;
        Question::load(store, &store.see(&self.id, None).await?).await
    }

    /// Answers as the person named `by`. A question that is closed is refused as
    /// [`ErrorKind::WrongState`], and an answer outside its options as [`ErrorKind::InvalidInput`].
    ///
    /// An escalation's answer is one of its options. `done` and `raise` may also be given as
    /// `{"action": "done", "result": …}` and `{"action": "raise", "by": 1000}`.
    pub async fn answer(&self, answer: impl IntoPayload, by: &str) -> Result<Question> {
        if by.trim().is_empty() || by.len() > HOLDER_BYTES_MAX {
            let message =
                format!("say who answers, in 1 to {HOLDER_BYTES_MAX} bytes, not {}", quote(by));
            return Err(Error::invalid(message).about("by"));
        }
        let (store, answer) = (&self.client.store, answer.into_payload()?);
        let answered = self::answer(store, &self.id, &answer, &With::Person, by.to_owned()).await?;
        store.flush().await;
        Question::load(store, &answered).await
    }
}

pub(super) async fn answer(
    store: &Arc<Store>,
    id: &TaskId,
    answer: &Payload,
    actor: &With,
    by: String,
) -> Result<Seen> {
    let mut seen = store.see(id, None).await?;
    question::check_open(&seen.task, &seen.current.record, actor)?;
    let limit = QUESTION_BYTES_MAX.min(store.config().max_payload_bytes);
    answer.check_size("answer", limit).map_err(|cause| cause.about("answer"))?;
    questions::asked(store, &seen).await?.check_answer(answer)?;

    let answerer = if *actor == With::Person { Answerer::Person } else { Answerer::Task };
    store.permit(|charter, me| charter.may_answer(me, &seen.task, answerer, NOW)).await?;
    let body = store.pack(id, answer).await?;
    let close = |task: &_, state: &_| {
        question::check_open(task, state, actor)?;
        Ok(Some(lifecycle::answer(
            task,
            state,
            body.clone(),
            answerer,
            Some(by.clone()),
            store.now(),
        )))
    };
    if !store.change(&mut seen, close).await? {
        return Err(Error::new(
            ErrorKind::WrongState,
            format!("the question {id} has been asked anew; look at it again"),
        ));
    }
    // The answer stands. What is left of this, the keeper or the asker's worker does.
    if let Err(cause) = tend(store, seen.clone(), By::Other).await {
        tracing::warn!("the answer to {id} is stored, but not yet passed on: {cause}");
    }
    Ok(seen)
}

impl Question {
    pub(super) async fn load(store: &Store, seen: &Seen) -> Result<Self> {
        let (task, state) = (&seen.task, &seen.current.record);
        let link = task
            .link()
            .filter(|link| link.question.is_some())
            .ok_or_else(|| not_a_question(task.id()))?;
        let asked = questions::asked(store, seen).await?;
        let json = |raw: &RawValue| Payload::from_json(raw.get());
        let default = link.question.as_ref().and_then(|asking| asking.default.as_ref());
        let (answer, answered_by) =
            state.outcome()?.map(|outcome| (outcome.result, outcome.by)).unwrap_or_default();
        Ok(Self {
            id: task.id().clone(),
            kind: asked.kind,
            trouble: if let Role::Escalation { trouble, .. } = link.role {
                Some(trouble)
            } else {
                None
            },
            task: link.parent.id.clone(),
            run: task.root().id,
            prompt: asked.prompt,
            details: asked.details.as_deref().map(json).transpose()?,
            options: asked.options.iter().map(|option| json(option)).collect::<Result<_>>()?,
            default: default.map(|body| body.open(body.data.clone())).transpose()?,
            asked_at: task.record.queued_at.into(),
            deadline: task.record.deadline.into(),
            state: state.state,
            with: if let Some(With::Task(id)) = question::holder(task, state) {
                Some(id.clone())
            } else {
                None
            },
            answer: match answer {
                Some(body) => Some(store.unpack(&body).await?),
                None => None,
            },
            answerer: state.ties().answerer,
            answered_by,
            signer: Signer::of_state(&store.charter(), state),
            closed_at: state.state.is_final().then(|| state.at.into()),
        })
    }
}

impl Serialize for Question {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let options = self
            .options
            .iter()
            .flat_map(|option| serde_json::from_str::<&RawValue>(option.as_json()?).ok());
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("id", &self.id)?;
        map.serialize_entry("kind", &self.kind)?;
        optional(&mut map, "trouble", self.trouble)?;
        map.serialize_entry("task", &self.task)?;
        map.serialize_entry("run", &self.run)?;
        map.serialize_entry("prompt", &self.prompt)?;
        content(&mut map, "details", self.details.as_ref())?;
        map.serialize_entry("options", &options.collect::<Vec<_>>())?;
        content(&mut map, "default", self.default.as_ref())?;
        map.serialize_entry("asked_at", &Rfc3339(self.asked_at))?;
        map.serialize_entry("deadline", &Rfc3339(self.deadline))?;
        map.serialize_entry("state", &self.state)?;
        optional(&mut map, "with", self.with.as_ref())?;
        content(&mut map, "answer", self.answer.as_ref())?;
        optional(&mut map, "answerer", self.answerer)?;
        optional(&mut map, "answered_by", self.answered_by.as_ref())?;
        optional(&mut map, "signer", self.signer.as_ref())?;
        optional(&mut map, "closed_at", self.closed_at.map(Rfc3339))?;
        map.end()
    }
}
