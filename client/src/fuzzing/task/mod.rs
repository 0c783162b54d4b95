//! A task record and its state record, through everything that reads or moves a task.

mod moves;
mod seeds;

use bytes::Bytes;
use serde::Deserialize;

use super::checks::{opened, rewritten, shown, spelled};
use super::fixtures::{self, MINUTE, NOW, entry};
use super::{Target, parts};
use crate::FailedAttempt;
use crate::protocol::admin::bulk::Filter;
use crate::protocol::admin::explain::{Scene, explain};
use crate::protocol::admin::status::Counts;
use crate::protocol::codec::{self, Entry};
use crate::protocol::config::Config;
use crate::protocol::id::TaskId;
use crate::protocol::run::after;
use crate::protocol::run::question::{self, With};
use crate::protocol::task::header::{self, Header, Kind};
use crate::protocol::task::policy::Wishes;
use crate::protocol::task::record::{Nonce, StoredTask};
use crate::protocol::task::state::{Current, StateRecord};
use crate::protocol::time::Time;
use crate::protocol::trust::judge::{Intent, Judge};
use crate::protocol::trust::{check, flag, vote};
use crate::schedule::Tick;
use crate::trust::Signer;

pub static TARGET: Target = Target::new(run, seeds::all);

const TASK_REVISION: u64 = 10;
const STATE_REVISION: u64 = 20;

fn run(input: &[u8]) {
    let parts = parts::split(input);
    let Some(task) = parts.first().and_then(decode) else { return };
    let state = Entry { revision: STATE_REVISION, value: parts.get(1).cloned() };
    let now = task.record.queued_at.min(NOW) + MINUTE;
    view_task(&task, now);
    let Ok(Some(current)) = Current::of(&task, &state) else { return };
    view_state(&task, &current.record, now);
    judge(fixtures::lenient(), &task, &state);
    moves::make(&task, &current, now);
}

/// Reads a task record as if it were under the key of the id that it names.
pub(super) fn decode(bytes: &Bytes) -> Option<StoredTask> {
    #[derive(Deserialize)]
    struct Outer {
        submission: Bytes,
    }
    #[derive(Deserialize)]
    struct Inner {
        id: TaskId,
    }
    let Outer { submission } = codec::decode_part(bytes).ok()?;
    let Inner { id } = codec::decode_part(&submission).ok()?;
    StoredTask::decode(&id, &entry(TASK_REVISION, bytes)).ok()?
}

fn view_task(task: &StoredTask, now: Time) {
    let (record, said, config) = (&task.record, &task.submission, Config::default());
    let woken = rewritten(&task.wake_up(Nonce(1)).record);
    let again = decode(&woken).expect("a woken task can be read");
    assert_eq!(again.encoded_submission(), task.encoded_submission());

    let header = Header::parse(Kind::Task, Some(&header::of_task(task)));
    assert_eq!(header.stamp, Some((said.incarnation.0, record.generation)));
    assert_eq!(header.from, record.not_before);

    [said.at, record.deadline].into_iter().for_each(spelled);
    opened(&said.payload);
    shown(&(Tick::of(task), Signer::of_task(fixtures::lenient().charter, task), task.priority()));
    for attempts in [0, 1, said.policy.attempts, u32::MAX] {
        let pause = said.policy.backoff(attempts, u16::MAX);
        assert!(pause / 2 <= said.policy.backoff_ms.1.get());
    }
    assert!(task.span_below(None, now) <= record.deadline.since(now));
    _ = (
        task.fits(&config),
        task.terms_below(1).check(),
        Wishes::like(&said.policy).settle(&config),
    );
    if let Some(hop) = task.link().and_then(|link| link.hop.as_ref()) {
        assert!(hop.repeats(std::slice::from_ref(hop)).is_some());
        _ = hop.check_rounds(1, said.policy.attempts);
    }
}

fn view_state(task: &StoredTask, state: &StateRecord, now: Time) {
    let header = Header::parse(Kind::State, Some(&header::of_state(state)));
    assert_eq!(header.state, Some(state.state));
    assert_eq!(header.stamp, Some((state.incarnation.0, state.generation)));

    let scene = Scene {
        namespace: &fixtures::namespace(),
        now,
        counts: &Counts::default(),
        pause: None,
        waits_for: None,
        key_holders: Vec::new(),
    };
    shown(&explain(task, state, &scene));
    shown(&Vec::from_iter(state.history.0.iter().map(FailedAttempt::from)));
    shown(&Signer::of_state(fixtures::lenient().charter, state));
    let lease_end = state.lease.as_ref().map(|lease| lease.expires_at);
    [Some(state.at), state.not_before, lease_end].into_iter().flatten().for_each(spelled);
    state.progress.as_ref().and_then(opened);
    state.outcome().expect("a state's outcome can be read").and_then(|it| opened(&it.result?));

    assert!(after::backstop(state, now) > now && after::recheck(state, now) > now);
    Filter { error: Some("e".to_owned()), ..Filter::default() }.picks(task, state, now);
    _ = question::check_open(task, state, &With::Person);
    _ = after::check_retriable(task, state, Some(state));
    _ = (check::review_of(task, state), check::last_rejection(task, state));
    _ = (vote::tasks(task, state), flag::origin(task, state));
}

/// Everything that a judge asks of a task and its state.
pub(super) fn judge(judge: Judge<'_>, task: &StoredTask, state: &Entry) {
    let when = task.when();
    _ = (judge.charter.may_make(None, task, when), judge.tick(task, when, when));
    _ = judge.submission(task, when, Intent::Read);
    if let Err(why) = judge.state(task, state, when) {
        assert!(!judge.stand_in(task, state, &why).record.state.is_final());
    }
    if let Ok(Some(Current { record, .. })) = Current::of(task, state) {
        _ = judge.statement(task, &record, when);
        judge.flagged(task, &record, &record.flags, 1 << 20);
    }
}
