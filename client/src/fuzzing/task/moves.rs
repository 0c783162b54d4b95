//! Every write that can follow a state. Each must be one that can be read again.

use std::time::Duration;

use super::{STATE_REVISION, decode};
use crate::fuzzing::checks::rewritten;
use crate::fuzzing::fixtures::{self, MINUTE, entry};
use crate::protocol::codec;
use crate::protocol::config::Config;
use crate::protocol::run::after;
use crate::protocol::run::ties::{HandedOff, Until, Wait};
use crate::protocol::task::history::Cause;
use crate::protocol::task::lifecycle::{self, Claimant, Step, Verdict};
use crate::protocol::task::record::{Nonce, StoredTask};
use crate::protocol::task::report::{self, Answer, Report};
use crate::protocol::task::state::{Current, State, StateRecord};
use crate::protocol::task::{beside, priority};
use crate::protocol::telemetry::attempt;
use crate::protocol::time::Time;
use crate::protocol::trust::count::{self, Cast, Move};
use crate::protocol::trust::testimony::Acceptance;
use crate::protocol::trust::{check, judge};

pub fn make(task: &StoredTask, current: &Current, now: Time) {
    let claimed = deliver(task, current, now).map(|next| store(task, &current.record, &next));
    let held = claimed.as_ref().unwrap_or(current);
    for next in by_holder(task, held, now).into_iter().chain(by_others(task, held, now)) {
        store(task, &held.record, &next);
    }
    if let Ok(retried) = task.retry(current, &Config::default(), now, Nonce(2)) {
        assert!(retried.fits(&Config::default()));
        decode(&rewritten(&retried.record)).expect("a retried task can be read");
    }
}

fn store(task: &StoredTask, before: &StateRecord, next: &StateRecord) -> Current {
    assert!(next.fence >= before.fence);
    _ = (lifecycle::is_news(task, before, next), attempt::ending(before.fence, next));
    judge::vouched(before, next).expect("a written outcome can be read");
    let found = Current::of(task, &entry(STATE_REVISION + 1, &codec::encode(next)));
    let found = found.expect("a written state is supported").expect("a written state counts");
    assert_eq!((&found.damage, found.record.state), (&None, next.state));
    found
}

pub fn deliver(task: &StoredTask, current: &Current, now: Time) -> Option<StateRecord> {
    let claimant = Claimant {
        holder: "a",
        lease: MINUTE * 2,
        ack: "ack",
        permits: &[],
        reachable_since: Time(0),
        holds_it: false,
    };
    let step = lifecycle::on_delivery(task, current, &claimant, now);
    priority::backstop(task, &current.record, &step, now);
    match step {
        Step::Claim(next) | Step::Settle(next) => Some(next),
        Step::Park(until) => {
            assert!(now < until && until <= task.record.deadline);
            None
        }
        Step::Tend | Step::Ack => None,
    }
}

pub fn by_holder(task: &StoredTask, current: &Current, now: Time) -> Vec<StateRecord> {
    let (fence, to) = (current.record.fence, fixtures::task().id().clone());
    let verdicts = [
        Verdict::Done(fixtures::body()),
        Verdict::Failed(Cause::Error, "no".to_owned()),
        Verdict::Failed(Cause::OutcomeUnknown, "no".to_owned()),
        Verdict::Postponed(Duration::MAX),
        Verdict::Parked(Wait(Until::Time(now + MINUTE))),
        Verdict::HandedOff(Box::new(HandedOff { to, submission: "".into(), proof: None })),
    ];
    let beat = Report::Heartbeat { progress: Some(fixtures::body()) };
    let reports = verdicts.into_iter().map(Report::End).chain([beat]);
    let write = |report| match report::decide(task, current, fence, &report, now, u16::MAX) {
        Ok(Answer::Accept(next) | Answer::Stop(next, _)) => Some(next),
        Ok(Answer::Repeat) | Err(_) => None,
    };
    reports.filter_map(write).chain(beside::turn(task, current, Some(fence), now).ok()).collect()
}

pub fn by_others(task: &StoredTask, current: &Current, now: Time) -> Vec<StateRecord> {
    let state = &current.record;
    let mut writes = Vec::from_iter(lifecycle::overdue(task, current, task.record.deadline));
    writes.extend(lifecycle::cancel(task, current, now).ok().flatten());
    writes.extend(after::stopped(state, state.fence));
    if state.state.is_final() {
        writes.extend(after::disowned(state));
        writes.extend(after::before_retry(task, state).ok().flatten());
    }
    if let Ok(Some(proposed)) = check::pending(task, state, state.fence, true) {
        writes.push(check::accept(task, state, proposed, Acceptance::Caller(None), now));
        writes.push(check::reject(task, state, proposed, "no", now));
    }
    if state.state == State::Waiting {
        writes.push(after::woken(state, false, now));
        if let Some(terms) = &task.submission.policy.vote {
            let casts = [Cast::default(), Cast { has_ended: true, ..Cast::default() }];
            let charter = fixtures::lenient().charter;
            if let Move::Write(next) = count::decide(charter, task, terms, state, &casts, now) {
                writes.push(*next);
            }
        }
    }
    writes
}
