//! Asks the task's state machine, as the client does.

use std::time::Duration;

use crate::protocol::check::memo::{Kept, Memo, Pool};
use crate::protocol::codec::{self, Entry};
use crate::protocol::config::Config;
use crate::protocol::id::{Key, TaskId};
use crate::protocol::payload::{Body, IntoPayload};
use crate::protocol::run::link::Kin;
use crate::protocol::task::history::Cause;
use crate::protocol::task::lifecycle::{self, Claimant, HAND_BACK, Step, Verdict};
use crate::protocol::task::policy::Wishes;
use crate::protocol::task::record::{Nonce, StoredTask, Submission};
use crate::protocol::task::report::{self, Answer, Report};
use crate::protocol::task::state::{Current, StateRecord};
use crate::protocol::time::Time;

/// The lease and the backoff last one tick, and an attempt times out after two.
const TICK: Duration = Duration::from_secs(10);
const CLAIMANT: Claimant<'static> = Claimant {
    holder: "w",
    lease: TICK,
    ack: "ack",
    permits: &[],
    reachable_since: Time(0),
    holds_it: false,
};

pub type Task = Kept<StoredTask>;
/// What the state's key holds.
pub type Value = Option<Kept<StateRecord>>;

pub fn time(tick: u8) -> Time {
    Time(1_000_000_000) + TICK * tick.into()
}

/// Each attempt's result is its fence.
pub fn result(fence: u64) -> Body {
    Body::inline(&fence.into_payload().unwrap())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Say {
    Renew,
    Succeed,
    Fail,
    HandBack,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Ask {
    Deliver,
    /// As the worker that holds this fence.
    Hold(u64, Say),
    /// As any process that knows this fence.
    Report(u64, Say),
    Cancel,
    Expire,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decision {
    Claim(Kept<StateRecord>),
    /// Do as was asked.
    Write(Kept<StateRecord>),
    /// End the attempt or the task, whatever was asked.
    Stop(Kept<StateRecord>),
    Ack,
    Repeat,
    Refuse,
    Nothing,
}

#[derive(Default)]
pub struct Rules {
    tasks: Pool<StoredTask>,
    states: Pool<StateRecord>,
    currents: Memo<(Task, Value), Option<&'static Current>>,
    decisions: Memo<(Task, Value, u8, Ask), Decision>,
    retries: Memo<(Task, Value, u8), Option<Task>>,
    endings: Memo<(Task, Value, u8), bool>,
}

impl Rules {
    pub fn submit(&self, attempts: u32, deadline: u8) -> Task {
        let wishes = Wishes {
            attempts: Some(attempts),
            deadline: Some(TICK * deadline.into()),
            attempt_timeout: Some(TICK * 2),
            backoff: Some((TICK, TICK)),
            ..Wishes::default()
        };
        let id = TaskId::derive("job", &0.into_payload().unwrap(), &Key::new()).unwrap();
        let (kin, policy) = (Kin { id, incarnation: Nonce(7) }, wishes.settle(&Config::default()));
        let submission = Submission::new(kin, time(0), result(0), policy.unwrap());
        self.keep_task(&StoredTask::new(submission, Duration::ZERO, None))
    }

    pub fn retry(&self, task: Task, value: Value, tick: u8) -> Option<Task> {
        self.retries.get((task, value, tick), |_| {
            let next =
                task.retry(self.current(task, value)?, &Config::default(), time(tick), Nonce(8));
            Some(self.keep_task(&next.ok()?))
        })
    }

    pub fn holds(&self, task: Task, value: Value, fence: u64) -> bool {
        self.current(task, value).is_some_and(|current| lifecycle::held(current, fence).is_ok())
    }

    pub fn decide(&self, task: Task, value: Value, tick: u8, ask: Ask) -> Decision {
        self.decisions.get((task, value, tick, ask), |_| match self.current(task, value) {
            Some(current) => self.answer(&task, current, time(tick), ask),
            None if ask == Ask::Deliver => Decision::Ack,
            None => Decision::Refuse,
        })
    }

    /// Whether deliveries alone end the task, by its deadline or at once if that has passed, even
    /// though each worker that claims it dies.
    pub fn ends_in_time(&self, task: Task, value: Value, tick: u8) -> bool {
        self.endings.get((task, value, tick), |_| {
            let Some(mut current) = self.current(task, value).cloned() else { return false };
            let (mut now, limit) = (time(tick), time(tick).max(task.record.deadline));
            for _ in 0..2 * task.submission.policy.attempts + 3 {
                match lifecycle::on_delivery(&task, &current, &CLAIMANT, now) {
                    Step::Claim(next) | Step::Settle(next) => {
                        (current.record, current.revision) = (next, task.revision + 1);
                    }
                    Step::Park(until) => now = until,
                    Step::Ack => return current.record.state.is_final() && now <= limit,
                    Step::Tend => return false,
                }
            }
            false
        })
    }

    fn answer(&self, task: &StoredTask, current: &Current, now: Time, ask: Ask) -> Decision {
        let keep = |next: StateRecord| self.states.keep(codec::encode(&next), |_| next);
        let write = |next: Option<StateRecord>| next.map(keep).map(Decision::Write);
        match ask {
            Ask::Deliver => match lifecycle::on_delivery(task, current, &CLAIMANT, now) {
                Step::Claim(next) => Decision::Claim(keep(next)),
                Step::Settle(next) => Decision::Stop(keep(next)),
                Step::Ack => Decision::Ack,
                Step::Park(_) | Step::Tend => Decision::Nothing,
            },
            Ask::Hold(fence, say) => {
                let next = match verdict(fence, say) {
                    Some(verdict) => lifecycle::finish(task, current, fence, &verdict, now, 0),
                    None => lifecycle::renew(current, fence, now),
                };
                write(next.ok()).unwrap_or(Decision::Refuse)
            }
            Ask::Report(fence, say) => {
                let said =
                    verdict(fence, say).map_or(Report::Heartbeat { progress: None }, Report::End);
                match report::decide(task, current, fence, &said, now, 0) {
                    Ok(Answer::Accept(next)) => Decision::Write(keep(next)),
                    Ok(Answer::Stop(next, _)) => Decision::Stop(keep(next)),
                    Ok(Answer::Repeat) => Decision::Repeat,
                    Err(_) => Decision::Refuse,
                }
            }
            Ask::Cancel => write(lifecycle::cancel(task, current, now).ok().flatten())
                .unwrap_or(Decision::Nothing),
            Ask::Expire => {
                write(lifecycle::overdue(task, current, now)).unwrap_or(Decision::Nothing)
            }
        }
    }

    fn current(&self, task: Task, value: Value) -> Option<&'static Current> {
        self.currents.get((task, value), |_| {
            let stored = |record: Kept<StateRecord>| Entry {
                revision: task.revision + 1,
                value: Some(codec::encode(&*record)),
            };
            let current = Current::of(&task, &value.map(stored).unwrap_or_default()).unwrap()?;
            assert_eq!(current.damage, None, "{value:?}");
            Some(Box::leak(Box::new(current)))
        })
    }

    fn keep_task(&self, task: &StoredTask) -> Task {
        self.tasks.keep(codec::encode(&task.record), |bytes| {
            let entry =
                Entry { revision: task.record.generation.into(), value: Some(bytes.clone()) };
            StoredTask::decode(task.id(), &entry).unwrap().unwrap()
        })
    }
}

fn verdict(fence: u64, say: Say) -> Option<Verdict> {
    match say {
        Say::Renew => None,
        Say::Succeed => Some(Verdict::Done(result(fence))),
        Say::Fail => Some(Verdict::Failed(Cause::Error, String::new())),
        Say::HandBack => Some(HAND_BACK),
    }
}
