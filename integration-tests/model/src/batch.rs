//! Atomic batches: writes that are staged, and then stored all together or not at all.

use crate::Micros;
use crate::message::Message;
use crate::refusal::Refusal;
use crate::stream::Stream;

const ABANDONED_AFTER: Micros = 10_000_000;
const MEMBERS_MAX: usize = 1000;
const OPEN_MAX: usize = 50;

#[derive(Clone, Debug, Default)]
pub(crate) struct Batch {
    members: Vec<Message>,
    touched_at: Micros,
}

impl Stream {
    /// Adds a member to its batch. Returns all the members if this one commits it.
    pub(crate) fn stage(
        &mut self,
        id: &str,
        member: &Message,
        now: Micros,
    ) -> Result<Option<Vec<Message>>, Refusal> {
        if self.config["allow_atomic"] != true {
            return Err(Refusal::NO_BATCHES);
        }
        self.batches.retain(|_, batch| now < batch.touched_at + ABANDONED_AFTER);
        let mut batch = self.batches.remove(id).unwrap_or_default();
        let place = member.header("Nats-Batch-Sequence").and_then(|place| place.parse().ok());
        if place != Some(batch.members.len() + 1) {
            return Err(Refusal::BATCH_INCOMPLETE);
        }
        if self.batches.len() >= OPEN_MAX {
            return Err(Refusal::TOO_MANY_BATCHES);
        }
        if batch.members.len() >= MEMBERS_MAX {
            return Err(Refusal::BATCH_TOO_LARGE.naming(MEMBERS_MAX as u64));
        }
        batch.members.push(member.clone());
        if member.header("Nats-Batch-Commit").is_some() {
            return Ok(Some(batch.members));
        }
        self.batches.insert(id.to_owned(), Batch { touched_at: now, ..batch });
        Ok(None)
    }
}
