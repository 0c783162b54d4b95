//! What a handler can do in its run.

use std::time::Duration;

use super::{Ask, Child, Children, Pending};
use crate::checkpoint::Checkpoint;
use crate::error::Result;
use crate::protocol::payload::{FromPayload, IntoPayload};
use crate::{Attempt, Failure};

impl Attempt {
    /// Starts up to 20,000 children, and returns without waiting for them. Every later call with
    /// this name, in any attempt, finds the same ones; other children under it fail the task.
    ///
    /// A child with an ancestor's own subject and payload, a join that would close a cycle, and
    /// a run deeper than 32 levels are refused as [`Loop`](crate::ErrorKind::Loop).
    pub async fn spawn(
        &self,
        name: &str,
        children: impl IntoIterator<Item = Child>,
    ) -> Result<Children> {
        self.owner().spawn(name, children).await
    }

    /// Spawns one child, and waits for its result.
    pub async fn call<R: FromPayload>(&self, name: &str, child: Child) -> Result<R> {
        self.spawn(name, [child]).await?.any().await
    }

    /// Parks the task until `span` after the first call with this name.
    pub async fn sleep(&self, name: &str, span: Duration) -> Result<()> {
        self.owner().sleep(name, span).await
    }

    /// Asks upwards, and returns without waiting for the answer. The same name and content is the
    /// same question. With other content it is a new one, which no earlier answer covers.
    pub async fn ask(&self, name: &str, question: Ask) -> Result<Pending> {
        self.owner().ask(name, question).await
    }

    /// Waits for a person to allow exactly `action`; see [`Ask::approval`].
    pub async fn approve(
        &self,
        name: &str,
        prompt: &str,
        action: impl IntoPayload,
    ) -> Result<bool> {
        Ok(self.ask(name, Ask::approval(prompt, action)).await?.answer().await?.value)
    }

    /// Answers a question that [`Children::next`] has brought.
    pub async fn answer(&self, question: impl AsRef<str>, answer: impl IntoPayload) -> Result<()> {
        self.owner().answer(question, answer).await
    }

    /// Passes such a question to this task's parent, or if it has none, to a person.
    pub async fn pass_up(&self, question: impl AsRef<str>) -> Result<()> {
        self.owner().pass_up(question).await
    }

    /// Takes `amount` of a unit from the run's budget, once for each name. Call it before spending.
    ///
    /// If there is no room, the run is stopped and this fails as
    /// [`BudgetSpent`](crate::ErrorKind::BudgetSpent), or the task waits for a person to raise the
    /// limit. A unit with no limit is only counted.
    pub async fn charge(&self, name: &str, unit: &str, amount: u64) -> Result<()> {
        self.owner().charge(name, unit, amount).await
    }

    /// Gives back the unused part of the charge with this name, once.
    pub async fn refund(&self, name: &str, amount: u64) -> Result<()> {
        self.owner().refund(name, amount).await
    }

    /// Declares how far the whole run has come, as a number that rises. Only a new height counts;
    /// see [`Submit::flat_after`](crate::Submit::flat_after).
    pub async fn advance(&self, progress: u64) -> Result<()> {
        self.owner().advance(progress).await
    }

    /// Finishes this task's part and passes the work on, in one write. Return what this returns.
    ///
    /// The successor resumes from `checkpoint`, or else from this task's last. This task never runs
    /// again, and ends as the successor does. A hop that repeats an earlier one's reason, or its
    /// subject, payload and checkpoint, is refused as a loop.
    pub async fn hand_off<T>(
        &self,
        to: Child,
        reason: &str,
        checkpoint: Option<&Checkpoint>,
    ) -> Result<T, Failure> {
        Err(self.owner().prepare_handoff(to, reason, checkpoint).await?)
    }

    /// Has a child's task done again by a new child, whose [`hop`](Self::hop) says why. Rejecting
    /// the same result twice in a chain, or for the same reason, is refused as a loop.
    pub async fn reject_child(&self, child: impl AsRef<str>, reason: &str) -> Result<Children> {
        self.owner().reject_child(child, reason).await
    }
}
