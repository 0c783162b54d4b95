//! Whether a stored record counts. Every refusal is `Untrusted`, and says why.

use bytes::Bytes;

use super::charter::Charter;
use super::rights::{NOW, When};
use super::said::{self, NOTHING};
use super::seal::{self, Proof};
use super::testimony::Testimony;
use super::{Digest, untrusted};
use crate::error::{ErrorKind, Result};
use crate::protocol::codec::Entry;
use crate::protocol::id::TaskId;
use crate::protocol::layout::{state_key, task_key};

use crate::protocol::run::ties::Has;
use crate::protocol::task::record::StoredTask;
use crate::protocol::task::state::{Current, StateRecord};
use crate::protocol::time::Time;
use crate::protocol::topic::event::{EventId, StoredEvent};

#[derive(Clone, Copy)]
pub struct Judge<'a> {
    pub namespace: &'a str,
    pub charter: &'a Charter,
    pub now: Time,
}

/// Why a task or an event is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Intent {
    /// To join it or to pass it on, so today's policy decides.
    Act,
    /// To look at it, so the policy under which it was stored is enough.
    Read,
}

impl Intent {
    fn when(self, stored: When) -> When {
        if self == Self::Act { NOW } else { stored }
    }
}

impl<'a> Judge<'a> {
    /// The agent of a proof that has been verified.
    pub fn agent(&self, proof: Option<&Proof>) -> Result<Option<&'a str>> {
        self.charter.agent(proof.map(Proof::key), proof.map(Proof::at).unwrap_or_default())
    }

    /// The agent that a proof shows to have said this, at this place.
    pub fn author(
        &self,
        proof: Option<&Proof>,
        place: &str,
        said: &Digest,
    ) -> Result<Option<&'a str>> {
        if let Some(proof) = proof {
            if proof.said() != *said {
                return Err(untrusted("its content is not what its author signed"));
            }
            proof.verify(self.namespace, place)?;
        }
        self.agent(proof)
    }

    /// The seal on a record, which must be that of an agent in good standing.
    pub fn seal(&self, place: &str, value: &Bytes) -> Result<Option<Proof>> {
        let seal = seal::open(self.namespace, place, value)?;
        self.agent(seal.as_ref()).map(|_| seal)
    }

    /// Like [`seal`](Self::seal), for a record that has its author's own proof inside if another
    /// wrote it. Revoking that other's key doesn't void the author's work.
    fn upkeep(&self, place: &str, value: &Bytes, when: When) -> Result<Option<Proof>> {
        let seal = seal::open(self.namespace, place, value)?;
        let stands =
            |seal: &Proof| seal.said() == NOTHING && self.charter.was_unrevoked(&seal.key(), when);
        if seal.as_ref().is_some_and(stands) {
            Ok(seal)
        } else {
            self.agent(seal.as_ref()).map(|_| seal)
        }
    }

    /// Where signatures are required, what cannot be read is no honest agent's work: a newer
    /// release's feature must first be listed in the charter.
    fn readable<T>(&self, decoded: Result<T>) -> Result<T> {
        decoded.map_err(|cause| match cause.kind() {
            ErrorKind::Corrupt | ErrorKind::Unsupported if self.charter.requires_signatures() => {
                untrusted(cause.to_string())
            }
            _ => cause,
        })
    }

    pub fn task(&self, id: &TaskId, entry: &Entry, intent: Intent) -> Result<Option<StoredTask>> {
        let Some(value) = &entry.value else { return Ok(None) };
        let key = task_key(id);
        let stored = When::stored(id, entry.revision);
        let seal = self.upkeep(&key, value, stored)?;
        let Some(mut task) = self.readable(StoredTask::decode(id, entry))? else { return Ok(None) };
        if task.record.author.is_none() {
            task.record.author = seal.filter(|seal| seal.said() != NOTHING);
        }
        self.submission(&task, stored, intent).map(|()| Some(task))
    }

    /// Checks a submission that was `stored` then, or is about to be.
    pub fn submission(&self, task: &StoredTask, stored: When, intent: Intent) -> Result<()> {
        let (said, when) = (&task.submission, intent.when(stored));
        let is_signed = task.record.author.is_some() || task.submitter().is_some();
        if is_signed || self.charter.requires_signatures() {
            let author =
                self.author(task.record.author.as_ref(), &task_key(task.id()), &task.said())?;
            self.charter
                .may_make(author, task, when)
                .and(self.charter.is_checked_enough(task, stored))?;
            if said.link.is_none()
                && said.event.is_none()
                && said.bound_incarnation() != Some(said.incarnation)
            {
                return Err(untrusted("its incarnation is not that of its content"));
            }
            self.tick(task, stored, when)?;
        }
        let Some(event) = &said.event else { return Ok(()) };
        let published = said::event(said.incarnation, &said.payload);
        let publisher = self.author(said.publisher.as_ref(), &event.id.key(), &published)?;
        self.charter.may_submit(publisher, event.id.topic(), when)
    }

    pub fn event(
        &self,
        id: &EventId,
        entry: &Entry,
        intent: Intent,
    ) -> Result<Option<StoredEvent>> {
        let Some(value) = &entry.value else { return Ok(None) };
        let proof = self.seal(&id.key(), value)?;
        let Some(event) = self.readable(StoredEvent::decode(id, entry))? else { return Ok(None) };
        let said = said::event(event.said.incarnation, &event.said.payload);
        let publisher = self.author(proof.as_ref(), &id.key(), &said)?;
        self.charter.may_submit(
            publisher,
            id.topic(),
            intent.when(When::stored(&id.0, entry.revision)),
        )?;
        Ok(Some(StoredEvent { proof, ..event }))
    }

    /// Like [`Current::of`], for a state that must also be signed as it should be.
    pub fn state(&self, task: &StoredTask, entry: &Entry, when: When) -> Result<Option<Current>> {
        let Some(value) = &entry.value else { return Current::of(task, entry) };
        let seal = self.upkeep(&state_key(task.id()), value, when)?;
        let Some(mut current) = self.readable(Current::of(task, entry))? else { return Ok(None) };
        if let Some(damage) = &current.damage {
            return self.readable(Err(damage.clone())).or_else(|cause| match cause.kind() {
                ErrorKind::Untrusted => Err(cause),
                _ => Ok(Some(current)),
            });
        }
        let state = &mut current.record;
        if seal.is_some() || state.testimony.is_some() || self.charter.requires_signatures() {
            // The administrator may flag a result whose author has lost its right since.
            let is_kept = |seal: &Proof| {
                seal.said() == NOTHING && Some(seal.key()) == self.charter.administrator()
            };
            let when = if seal.as_ref().is_some_and(is_kept) { task.when() } else { when };
            note_author(task, state, seal);
            self.readable(self.statement(task, state, when))?;
        }
        Ok(Some(current))
    }

    /// Checks what a state says in an agent's name: a handoff, a proposed result or an outcome.
    pub fn statement(&self, task: &StoredTask, state: &StateRecord, when: When) -> Result<()> {
        if let Some(handoff) = &state.ties().handoff {
            let to = self.leg(&task.kin(), task.ruled_by(), &handoff.leg(state), when)?;
            if to.id != handoff.to {
                return Err(untrusted("it hands off to a task that is not its successor"));
            }
        }
        let unsigned = Testimony::new(task.kin(), None);
        let testimony = state.testimony.as_deref().unwrap_or(&unsigned);
        match (state.outcome()?, state.proposal()) {
            (Some(outcome), _) => match &outcome.result {
                Some(result) => self.success(task, state, testimony, result, when),
                None => self
                    .author(
                        testimony.proof.as_ref(),
                        &state_key(task.id()),
                        &said::outcome(&outcome),
                    )
                    .map(drop),
            },
            (None, Some(proposal)) if testimony.of == task.kin() && testimony.legs.is_empty() => {
                self.result(testimony, task.ruled_by(), &proposal.result, when).map(drop)
            }
            (None, Some(_)) => Err(untrusted("it proposes another task's result")),
            (None, None) => Ok(()),
        }
    }

    /// Checks a step, a spawn or a checkpoint, which those who serve or submit the task may write.
    pub fn beside(&self, task: &StoredTask, key: &str, entry: &Entry) -> Result<Option<&'a str>> {
        let agent =
            self.agent(self.seal(key, entry.value.as_ref().unwrap_or(&Bytes::new()))?.as_ref())?;
        self.may_keep(agent, task, When::stored(task.id(), entry.revision)).map(|()| agent)
    }

    pub fn may_keep(&self, agent: Option<&str>, task: &StoredTask, when: When) -> Result<()> {
        let author = self.agent(task.submitter()).ok().flatten();
        match agent {
            Some(name)
                if agent == author && task.is_chosen() || self.charter.is_administrator(name) =>
            {
                Ok(())
            }
            _ => self.charter.may_serve(agent, task.ruled_by(), when),
        }
    }

    /// What counts in place of a state that was refused, and whether the task is to run again.
    ///
    /// An end that would have been good when the task was stored fails it, so that no change of keys
    /// or policies reruns anything by itself. Anything else counts as if it were not there.
    pub fn stand_in(&self, task: &StoredTask, entry: &Entry, why: &crate::Error) -> Current {
        let earlier = Judge { charter: &self.charter.as_it_was(task.submission.at), ..*self };
        let claimed =
            earlier.state(task, entry, task.when()).ok().flatten().map(|current| current.record);
        let mut current = Current { revision: entry.revision, ..Current::untouched(task) };
        current.damage = claimed
            .filter(|state| state.state.is_final())
            .map(|_| untrusted(format!("its outcome was set aside: {why}")));
        // Whatever the lost state knew of may still be there.
        current.record.ties_mut().has =
            Has { spawns: true, charges: true, waiters: true, questions: true, undos: false };
        current
    }
}

/// Keeps the seal of the write that said something, so that it outlives later writes.
pub fn note_author(task: &StoredTask, state: &mut StateRecord, seal: Option<Proof>) {
    let says = state.outcome.is_some() || state.proposal().is_some();
    if let Some(seal) = seal.filter(|seal| says && seal.said() != NOTHING) {
        let testimony =
            state.testimony.get_or_insert_with(|| Box::new(Testimony::new(task.kin(), None)));
        testimony.proof.get_or_insert(seal);
    }
}

/// What the one who swaps `after` in for `before` vouches for.
pub fn vouched(before: &StateRecord, after: &StateRecord) -> Result<Digest> {
    let is_new = before.outcome != after.outcome || before.proposal() != after.proposal();
    let is_own = after.testimony.as_ref().is_none_or(|testimony| !testimony.witnesses.is_empty());
    Ok(said::in_state(after)?.filter(|_| is_new && is_own).unwrap_or(NOTHING))
}
