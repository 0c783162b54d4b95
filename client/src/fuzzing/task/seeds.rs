//! The golden tasks, and tasks with the fields that those lack, in the states that they can reach.

use std::num::NonZeroU64;

use bytes::Bytes;

use super::moves;
use crate::fuzzing::fixtures::{self, MINUTE, NOW, TRACEPARENT, body, kin};
use crate::fuzzing::{golden, parts, schedule};
use crate::protocol::codec;
use crate::protocol::run::QUESTION_SUBJECT;
use crate::protocol::run::hop::HopRecord;
use crate::protocol::run::link::{Link, OnExpiry, Role, RunTerms};
use crate::protocol::run::question::{Asking, Trouble, With};
use crate::protocol::task::policy::Policy;
use crate::protocol::task::record::{StoredTask, Submission};
use crate::protocol::task::state::{Current, StateRecord};
use crate::protocol::telemetry::attempt::AttemptSpan;
use crate::protocol::telemetry::context::TraceContext;
use crate::protocol::trust::check::Check;
use crate::protocol::trust::flag::FlagRecord;
use crate::protocol::trust::testimony::{Acceptance, Leg, Testimony, Witness};
use crate::protocol::trust::vote::{Poll, VOTE_SUBJECT, VoteTerms};

pub fn all() -> Vec<Vec<u8>> {
    let record = |name| golden::record(&format!("task/tests/golden/{name}.hex"));
    let mut seeds = Vec::from_iter(
        ["running", "succeeded", "succeeded-by"]
            .map(|it| parts::join([record("task"), record(it)])),
    );
    for name in ["run/golden.txt", "trust/golden.txt"] {
        seeds.push(parts::join(&golden::records(name)[..2]));
    }
    for task in tasks() {
        let record = codec::encode(&task.record);
        seeds.extend(states(&task).into_iter().map(|state| parts::join([&record, &state])));
    }
    seeds
}

fn tasks() -> [StoredTask; 5] {
    let made = |subject: &str, link: Option<Link>, policy| {
        let own = kin().derive(subject, "member", "all", 0);
        let trace = TraceContext::from_headers(TRACEPARENT, Some("a=1"));
        let plain = Submission::new(own, NOW, body(), policy);
        StoredTask::new(Submission { link: link.map(Box::new), trace, ..plain }, MINUTE / 2, None)
    };
    let member = Link::new(kin(), Role::Member { spawn: "all".to_owned(), index: 0 });
    let hop = HopRecord::new(kin().id, "why", "job", &fixtures::payload(), None).ok();
    let child = Link { on_expiry: OnExpiry::Again(2), hop, ..member };
    let run = RunTerms {
        root: Some(kin()),
        depth: 1,
        budget: [("tokens".to_owned(), 9)].into(),
        escalate: true,
        flat_after_ms: Some(MINUTE.into()),
    };
    let checked = Policy {
        attempt_timeout_ms: Some(MINUTE.into()),
        concurrency: Some(("key".to_owned(), 2)),
        priority: Some(1),
        escalate: true,
        run: Some(Box::new(run)),
        check: Some(Check::Verifier("check".to_owned())),
        ..fixtures::policy()
    };
    let role = Role::Escalation { trouble: Trouble::Expired, occasion: (String::new(), 1) };
    let asking = Asking { to: With::Person, default: Some(body()), above: vec!["job".to_owned()] };
    let question = Link { question: Some(asking), ..Link::new(kin(), role) };
    let (subject, commit_ms) = ("job".to_owned(), Some(MINUTE.into()));
    let terms = VoteTerms { subject, voters: 3, threshold: 2, families: true, commit_ms };
    [
        fixtures::task().clone(),
        made("job", Some(child), checked),
        made(QUESTION_SUBJECT, Some(question), fixtures::policy()),
        made(VOTE_SUBJECT, None, Policy { vote: Some(Box::new(terms)), ..fixtures::policy() }),
        schedule::ticked_task(),
    ]
}

fn states(task: &StoredTask) -> Vec<Bytes> {
    let (mut current, now) = (Current::untouched(task), NOW + MINUTE);
    if let Some(claimed) = moves::deliver(task, &current, now) {
        current.record = claimed;
    }
    let mut states = moves::by_holder(task, &current, now);
    states.extend(moves::by_others(task, &current, now));
    states.extend(states.first().map(|first| adorned(task, first.clone())));
    states.iter().map(codec::encode).collect()
}

fn adorned(task: &StoredTask, mut state: StateRecord) -> StateRecord {
    let proof = fixtures::proof("", [1; 32], b"");
    let review = Box::new(Testimony::new(kin(), None));
    state.testimony = Some(Box::new(Testimony {
        legs: vec![Leg { subject: "next".to_owned(), generation: 1, proof: None }],
        accepted: Some(Acceptance::Verifier { fence: 1, review: body(), testimony: review }),
        witnesses: vec![Witness { number: 1 << 32, salt: "09".repeat(32), proof }],
        ..Testimony::new(task.kin(), None)
    }));
    state.flags = vec![FlagRecord { source: kin(), reason: "no".to_owned(), at: NOW, proof: None }];
    let context = task.submission.trace.as_ref().map(|trace| trace.child(NonZeroU64::MIN));
    let span = AttemptSpan { fence: state.fence, context, parent: Some(1), recorded: true };
    state.span = Some(Box::new(span));
    let ties = state.ties_mut();
    let closed = Some((NOW, [(0, "09".repeat(32))].into()));
    ties.poll = Some(Poll { ballots: 3, closed, no_quorum: false });
    (ties.has.undos, ties.has.spawns, ties.unstopped) = (true, true, Some((1, NOW)));
    state
}
