//! Seals under any batch and any damage, and the bytes that format 1 signs.

use std::time::Duration;

use bytes::Bytes;
use data_encoding::HEXLOWER;
use ed25519_dalek::SigningKey;
use proptest::prelude::*;

use super::brief::{Brief, InputRecord, Source};
use super::charter::{CHARTER_KEY, Charter};
use super::judge::{self, Intent, Judge};
use super::key::PublicKey;
use super::lock::Locked;
use super::rule::{self, Moment};
use super::said::NOTHING;
use super::seal::{self, BATCH_MAX, Leaf};
use super::vote::{self, VoteTerms};
use crate::protocol::codec::{self, Entry};
use crate::protocol::config::Config;
use crate::protocol::id::{Key, TaskId};
use crate::protocol::layout::{state_key, task_key};
use crate::protocol::payload::{Body, IntoPayload};
use crate::protocol::run::link::Kin;
use crate::protocol::run::question::Answerer;
use crate::protocol::task::lifecycle;
use crate::protocol::task::policy::Wishes;
use crate::protocol::task::record::{Nonce, StoredTask, Submission};
use crate::protocol::task::state::Current;
use crate::protocol::testing::seeded;
use crate::protocol::time::Time;

const NOW: Time = Time(1_800_000_000_000_000);

fn secret() -> SigningKey {
    SigningKey::from_bytes(&[7; 32])
}

/// Sealed as one of three, so that it has a path.
fn sealed(place: &str, said: [u8; 32], record: &[u8]) -> Bytes {
    let leaves = [place, "second", "third"].map(|place| Leaf::new("default", place, said, record));
    seal::sign(&secret(), NOW, &leaves)[0].seal(record)
}

fn charter() -> Charter {
    let key = PublicKey::of(&secret());
    let founded = Charter::default().amended(
        Some(key),
        (&Moment { at: NOW, ends: vec![9] }, Duration::ZERO),
        false,
        |charter| charter.found(key, NOW),
    );
    founded.unwrap().unwrap()
}

fn task() -> StoredTask {
    let payload = 1.into_payload().unwrap();
    let kin =
        Kin { id: TaskId::derive("job", &payload, &Key::new()).unwrap(), incarnation: Nonce(7) };
    let policy = Wishes::default().settle(&Config::default()).unwrap();
    let salted = Submission {
        salt: Some(kin.incarnation),
        ..Submission::new(kin, NOW, Body::inline(&payload), policy)
    };
    StoredTask::new(
        Submission { incarnation: salted.bound_incarnation().unwrap(), ..salted },
        Duration::ZERO,
        None,
    )
}

/// The values of a signed task, and of its signed result.
fn values() -> [Bytes; 2] {
    let (task, result) = (task(), Body::inline(&2.into_payload().unwrap()));
    let before = Current::untouched(&task).record;
    let state = lifecycle::answer(&task, &before, result, Answerer::Task, None, NOW);
    [
        sealed(&task_key(task.id()), task.said(), &codec::encode(&task.record)),
        sealed(
            &state_key(task.id()),
            judge::vouched(&before, &state).unwrap(),
            &codec::encode(&state),
        ),
    ]
}

fn accepts(which: usize, value: Bytes) -> bool {
    let (charter, entry) = (charter(), Entry { revision: 1, value: Some(value) });
    let judge = Judge { namespace: "default", charter: &charter, now: NOW };
    match which {
        0 => judge.task(task().id(), &entry, Intent::Act).is_ok(),
        _ => judge.state(&task(), &entry, rule::NOW).is_ok(),
    }
}

/// The file is what format 1 wrote. It never changes.
#[test]
fn golden_keys_ids_and_seals() {
    let (task, answer) = (task(), "yes".into_payload().unwrap());
    let from = Source::Tool { tool: "search".to_owned(), entered: None, proof: None };
    let inputs =
        vec![InputRecord { name: "hits".to_owned(), content: Body::inline(&answer), from }];
    let brief = Brief { instructions: Some("Be brief.".to_owned()), inputs };
    let briefed =
        TaskId::derive_with_digest("job", &answer, brief.digest(99).unwrap().as_ref(), &Key::new());
    let terms = VoteTerms {
        subject: "job".to_owned(),
        voters: 4,
        threshold: 3,
        families: true,
        commit_ms: None,
    };
    let ballot = vote::ballot(&task.kin(), "job", vote::number(&task, 2));
    let locked = Locked::new(&secret(), &ballot.id, "administrator", &answer, [9; 32]).unwrap();
    let names = [
        PublicKey::of(&secret()).to_string(),
        briefed.unwrap().0.to_string(),
        terms.id(task.id()).to_string(),
        ballot.id.to_string(),
        serde_json::to_string(&locked).unwrap(),
        locked.open(&secret()).unwrap().as_json().unwrap().to_owned(),
    ];
    let trust = sealed(CHARTER_KEY, NOTHING, &codec::encode(&charter()));
    let records = values().into_iter().chain([trust.clone(), codec::encode(&brief)]);
    let lines = names.into_iter().chain(records.map(|bytes| HEXLOWER.encode(&bytes)));
    let text: String = lines.map(|line| line + "\n").collect();
    assert_eq!(text, include_str!("golden.txt"));

    assert!(values().into_iter().enumerate().all(|(which, value)| accepts(which, value)));
    assert_eq!(Charter::open("default", Some(&trust), None), Ok(charter()));
    assert!(locked.open(&SigningKey::from_bytes(&[8; 32])).is_err());
}

#[test]
fn each_record_of_any_batch_is_proved_in_its_own_place_alone() {
    for size in 1..=BATCH_MAX {
        let leaves: Vec<_> =
            (0..size).map(|n| Leaf::new("default", &n.to_string(), NOTHING, b"")).collect();
        let proofs = seal::sign(&secret(), NOW, &leaves);
        assert!((0..size).all(|n| proofs[n].verify("default", &n.to_string()).is_ok()), "{size}");
        assert!(
            proofs[size - 1].verify("default", &(size / 2).wrapping_sub(1).to_string()).is_err()
        );
    }
}

#[test]
fn a_users_bytes_that_look_like_a_seal_are_none() {
    let bytes = crate::Payload::from_bytes(values()[0].clone());
    let record = codec::encode(&Body::inline(&bytes));
    assert!(record.ends_with(b"fps1"));
    assert_eq!(seal::open("default", "key", &record), Ok(None));
}

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn no_changed_or_cut_value_is_accepted(which in 0..2_usize, place: prop::sample::Index, bit in 0..8_u8, cuts: bool) {
        let mut value = values()[which].to_vec();
        let place = place.index(value.len());
        if cuts { value.truncate(place) } else { value[place] ^= 1_u8 << bit }
        prop_assert!(!accepts(which, value.into()));
    }
}
