use std::time::Duration;

use data_encoding::HEXLOWER;
use proptest::prelude::*;

use super::after::{self, Stage};
use super::budget::{Charge, Purpose, RunRecord};
use super::hop::HopRecord;
use super::index::Index;
use super::link::{Kin, Link, OnExpiry, Role, RunTerms};
use super::spawn::SpawnRecord;
use super::tally::{Mark, Need, Standing, Tally};
use super::ties::{Until, Wait};
use crate::protocol::codec::{self, Entry};
use crate::protocol::config::Config;
use crate::protocol::id::{Key, TaskId};
use crate::protocol::payload::{Body, IntoPayload, Payload};
use crate::protocol::task::header::{self, Header, Kind};
use crate::protocol::task::lifecycle;
use crate::protocol::task::policy::Wishes;
use crate::protocol::task::record::{Nonce, StoredTask, Submission};
use crate::protocol::task::state::Current;
use crate::protocol::testing::seeded;
use crate::protocol::time::Time;

const NOW: Time = Time(1_800_000_000_000_000);

fn json(value: impl IntoPayload) -> Payload {
    value.into_payload().unwrap()
}

fn root() -> Kin {
    Kin { id: TaskId::derive("lead", &json(1), &Key::new()).unwrap(), incarnation: Nonce(7) }
}

fn child(on_expiry: OnExpiry) -> StoredTask {
    let Kin { id, incarnation } = root().derive("read", "member", "all", 0);
    let role = Role::Member { spawn: "all".to_owned(), index: 0 };
    let link = Some(Box::new(Link { on_expiry, ..Link::new(root(), role) }));
    let terms = RunTerms {
        root: Some(root()),
        depth: 1,
        budget: [("tokens".to_owned(), 9)].into(),
        ..RunTerms::default()
    };
    let policy =
        Wishes { run: Some(terms.into()), ..Wishes::default() }.settle(&Config::default()).unwrap();
    let payload = Body::inline(&json(2));
    let submission =
        Submission { link, ..Submission::new(Kin { id, incarnation }, NOW, payload, policy) };
    StoredTask::new(submission, Duration::ZERO, None)
}

fn expired(task: &StoredTask) -> Current {
    let untouched = Current::untouched(task);
    Current {
        record: lifecycle::overdue(task, &untouched, task.record.deadline).unwrap(),
        ..untouched
    }
}

/// The file is what format 1 wrote. It never changes.
#[test]
fn golden_ids_keys_and_records() {
    let task = child(OnExpiry::Again(2));
    let state = expired(&task).record;
    let spawn =
        SpawnRecord::new(&root(), 1, "all", "digest".into(), &["read", "write"], NOW).unwrap();
    let mut tally = Tally::default();
    tally.mark(&[(1, Mark::Succeeded, 0), (0, Mark::Expired, 1)]);
    let charge = Charge::new(task.kin(), Purpose::Charge, "a call", "tokens", 4);
    let run = RunRecord::default().charged(&task.terms(), &charge).unwrap().unwrap();
    let wait = Wait(Until::Join {
        spawn: "all".to_owned(),
        need: Need::Some(1),
        count: 2,
        due: NOW,
        questions: true,
    });

    let names = [
        spawn.member(&root(), 1).id.to_string(),
        charge.key().unwrap(),
        header::of_task(&task),
        header::of_state(&state),
        wait.to_string(),
    ];
    let records = [
        codec::encode(&task.record),
        codec::encode(&state),
        codec::encode(&spawn),
        codec::encode(&tally),
        codec::encode(&run),
    ];
    let lines = names.into_iter().chain(records.iter().map(|bytes| HEXLOWER.encode(bytes)));
    let text: String = lines.map(|line| line + "\n").collect();
    assert_eq!(text, include_str!("golden.txt"));

    let entry = |n: usize| Entry { revision: 0, value: Some(records[n].clone()) };
    assert_eq!(StoredTask::decode(task.id(), &entry(0)), Ok(Some(task.clone())));
    assert_eq!(Current::of(&task, &entry(1)).unwrap().unwrap().record, state);
    assert_eq!(SpawnRecord::decode(&root(), "", &entry(2)), Ok(Some(spawn)));
    assert_eq!((codec::decode(&records[3]), codec::decode(&records[4])), (Ok(tally), Ok(run)));
    assert_eq!(wait.to_string().parse(), Ok(wait));
}

#[test]
fn an_expiry_leads_to_its_chosen_action_and_dispatches_are_counted() {
    let outcome = |task: &StoredTask| {
        let state = expired(task).record;
        (state.stage(), state.mark())
    };
    assert_eq!(outcome(&child(OnExpiry::Fail)), (Some(Stage::Closing), Mark::Expired));
    assert_eq!(outcome(&child(OnExpiry::Skip)), (Some(Stage::Closing), Mark::Skipped));
    assert_eq!(outcome(&child(OnExpiry::Escalate)).0, Some(Stage::Deciding));
    let mut task = child(OnExpiry::Again(2));
    for _ in 0..2 {
        assert_eq!(outcome(&task).0, Some(Stage::Deciding));
        task = task.retry(&expired(&task), &Config::default(), NOW, Nonce(1)).unwrap();
    }
    assert_eq!(outcome(&task), (Some(Stage::Closing), Mark::Expired));
}

#[test]
fn a_retry_and_an_undoing_exclude_each_other() {
    let task = child(OnExpiry::Escalate);
    let mut held = expired(&task).record;
    held.ties_mut().has.undos = true;
    assert_eq!(after::before_retry(&task, &held).unwrap().unwrap().stage(), Some(Stage::Retrying));
    for stage in [Some(Stage::Closing), Some(Stage::Undoing), None] {
        assert!(after::before_retry(&task, &held.at_stage(stage)).is_err());
    }
}

#[test]
fn a_hop_needs_a_new_artifact_and_a_new_reason() {
    let hop = |reason, holder, artifact: u8| {
        HopRecord::new(root().id, reason, holder, &json(0), Some(&json(artifact))).unwrap()
    };
    let earlier = [hop("Too long.", "write", 1)];
    assert!(hop("other", "write", 1).repeats(&earlier).unwrap().contains("same holder"));
    assert!(hop("too  LONG", "write", 2).repeats(&earlier).unwrap().contains("given before"));
    assert_eq!(
        [hop("other", "write", 2), hop("other", "review", 1)].map(|hop| hop.repeats(&earlier)),
        [None, None]
    );
}

#[test]
fn the_index_forgets_only_what_has_ended_and_says_when_it_overflowed() {
    let (task, mut index) = (child(OnExpiry::Fail), Index::new(1));
    let (id, done) = (task.id(), expired(&task).record.at_stage(None));
    let retried = task.retry(&expired(&task), &Config::default(), NOW, Nonce(1)).unwrap();
    for (noted, due) in [(&task, None), (&retried, Some(retried.record.deadline))] {
        for (kind, text) in
            [(Kind::Task, header::of_task(noted)), (Kind::State, header::of_state(&done))]
        {
            index.note(id, kind, &Header::parse(kind, Some(&text)));
        }
        assert_eq!(index.next_due(), due);
    }
    index.put(root().id, None, NOW);
    assert_eq!((index.pop(Time(0)), index.outdated_at), (None, Some(retried.record.deadline)));
    assert_eq!(index.pop(NOW), Some((root().id, None)));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn a_join_is_decided_once_whatever_is_repeated(
        ends in prop::collection::vec((0..40_u32, 0..5_usize), 0..200),
        wanted in 1..=40_u32,
    ) {
        let (mut tally, mut first, mut winners) = (Tally::default(), [None; 40], None);
        let mut decided = Standing::Open;
        for (index, mark) in ends {
            let mark = [Mark::Succeeded, Mark::Succeeded, Mark::Failed, Mark::Skipped, Mark::Expired][mark];
            prop_assert_eq!(tally.mark(&[(index, mark, 1)]), first[index as usize].is_none());
            first[index as usize].get_or_insert(mark);
            let count = |mark| first.iter().filter(|end| **end == Some(mark)).count() as u32;
            let standing = tally.standing(Need::Some(wanted), 40);
            prop_assert_eq!(matches!(standing, Standing::Unmet(_) | Standing::Fatal(_)), count(Mark::Failed) + count(Mark::Expired) > 40 - wanted);
            prop_assert!(count(Mark::Succeeded) < wanted || standing == Standing::Met);
            prop_assert!(decided == Standing::Open || decided == standing);
            decided = standing;
            if standing == Standing::Met {
                tally.choose(wanted, 40);
                let now: Vec<_> = tally.winners().take(wanted as usize).collect();
                prop_assert_eq!(&*winners.get_or_insert(now.clone()), &now);
            }
        }
        tally.begin(2, |index| index != 7);
        prop_assert!(!tally.mark(&[(0, Mark::Failed, 1)]));
        for (index, end) in (0..).zip(first) {
            prop_assert_eq!(tally.is_open(index), end != Some(Mark::Succeeded) || index == 7);
        }
    }

    #[test]
    fn no_charges_take_a_budget_over_its_limit(amounts in prop::collection::vec(prop_oneof![0..6_u64, Just(u64::MAX)], 1..20)) {
        let (task, mut run, mut granted) = (child(OnExpiry::Fail), RunRecord::default(), 0);
        for amount in amounts {
            let charge = Charge::new(task.kin(), Purpose::Charge, "n", "tokens", amount);
            let next = run.charged(&task.terms(), &charge).unwrap();
            prop_assert_eq!(next.is_ok(), amount <= 9 - granted);
            if let Ok(next) = next {
                (run, granted) = (next, granted + amount);
                prop_assert_eq!(run.spent["tokens"], granted);
            }
        }
    }
}
