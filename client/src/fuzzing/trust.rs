//! A charter, and then what is judged by it: a task and its state, a statement, a brief or a
//! rejected result.

use bytes::Bytes;
use data_encoding::BASE64;
use ed25519_dalek::SigningKey;

use super::checks::{read, rewritten, shown, spelled};
use super::fixtures::{self, MINUTE, NAMESPACE, NOW, SECRET, entry, sealed};
use super::{Target, export, golden, parts, task};
use crate::protocol::codec;
use crate::protocol::layout::{state_key, task_key};
use crate::protocol::task::state::Current;
use crate::protocol::trust::brief::{self, Brief};
use crate::protocol::trust::charter::{CHARTER_KEY, Charter};
use crate::protocol::trust::judge::{Intent, Judge};
use crate::protocol::trust::key::PublicKey;
use crate::protocol::trust::note::RejectedRecord;
use crate::protocol::trust::rule::{self, Moment, Rule};
use crate::protocol::trust::said::{self, NOTHING};
use crate::protocol::trust::statement::Statement;
use crate::protocol::trust::testimony::Testimony;
use crate::trust::{RunLogEntry, verify_export};

pub static TARGET: Target = Target::new(run, seeds);

fn run(input: &[u8]) {
    let parts = parts::split(input);
    let Some((charter, parts)) = parts.split_first() else { return };
    let open = |value: &Bytes| Charter::open(NAMESPACE, Some(value), None);
    let Ok(charter) = open(charter).or_else(|_| open(&sealed(CHARTER_KEY, NOTHING, charter)))
    else {
        return;
    };
    let judge = Judge { namespace: NAMESPACE, charter: &charter, now: NOW };
    match parts {
        [] => amend(&charter),
        [part] => said(judge, part),
        [record, state, ..] => task_and_state(judge, record, state),
    }
}

fn amend(charter: &Charter) {
    assert_eq!(charter.meets(charter.pin()), Ok(()));
    let keys = charter.agents.values().flat_map(|agent| &agent.keys);
    keys.flat_map(|key| [Some(key.added_at), key.until]).flatten().for_each(spelled);
    for when in [rule::NOW, fixtures::task().when()] {
        _ = (charter.may_submit(Some("ann"), "job", when), charter.verifier("job", when));
    }
    rewritten(&charter.as_it_was(NOW).restored(NOW, |ends| ends.fill(1)));
    if let Ok(Some(next)) = changed(charter, |next, now| next.revoke("ann", None, false, now)) {
        assert!(next.serial >= charter.serial);
        rewritten(&next);
    }
}

fn said(judge: Judge<'_>, bytes: &Bytes) {
    if let Ok(statement) = codec::decode_part::<Statement>(bytes) {
        shown(&RunLogEntry::of(&judge, &statement).ok());
        exported(&statement, bytes);
        // A changed statement has lost its signature, and is shown only without it.
        shown(&RunLogEntry::of(&judge, &Statement { proof: None, ..statement }).ok());
    }
    if let Ok(brief) = codec::decode_part::<Brief>(bytes) {
        assert_eq!(Brief::from_payload(&brief.to_payload()).as_ref(), Ok(&brief));
        _ = (brief.digest(1 << 20), brief::sources(&brief.inputs));
        brief.inputs.iter().for_each(|input| _ = judge.input(input));
    }
    if let Some(RejectedRecord { testimony, result, at, .. }) = read(bytes) {
        spelled(at);
        _ = judge.result(&testimony, "job", &result, rule::NOW);
    }
}

/// What the log shows as signed passes in an export.
fn exported(statement: &Statement, bytes: &[u8]) {
    let Ok(entry) = RunLogEntry::of(&fixtures::lenient(), statement) else { return };
    let line = format!(r#""entry":{},"proof":"{}""#, shown(&entry), BASE64.encode(bytes));
    let file = export::signed([&*export::header(), &line].into_iter());
    let verified = verify_export(&file, None, None);
    assert_eq!(verified.is_ok(), statement.proof.is_some(), "{verified:?}");
}

fn task_and_state(judge: Judge<'_>, record: &Bytes, state: &Bytes) {
    let Some(found) = task::decode(record) else { return };
    let record = entry(found.revision, &sealed(&task_key(found.id()), found.said(), record));
    let task = judge.task(found.id(), &record, Intent::Act).ok().flatten().unwrap_or(found);
    let current = Current::of(&task, &entry(99, state)).ok().flatten();
    let said = current.and_then(|current| said::in_state(&current.record).ok()?);
    let state = sealed(&state_key(task.id()), said.unwrap_or(NOTHING), state);
    task::judge(judge, &task, &entry(99, &state));
}

fn changed(
    charter: &Charter,
    change: impl FnOnce(&mut Charter, &Moment) -> crate::Result<()>,
) -> crate::Result<Option<Charter>> {
    let now = Moment { at: NOW, ends: vec![15] };
    charter.amended(Some(PublicKey::of(&SECRET)), (&now, MINUTE), false, |next| change(next, &now))
}

/// One with a policy, a change of it, and a revoked key.
pub(super) fn charter() -> Charter {
    let key = |byte| PublicKey::of(&SigningKey::from_bytes(&[byte; 32]));
    let mut rule = Rule::default();
    rule.submit = Some(["administrator", "ann"].map(str::to_owned).into());
    (rule.serve, rule.verifier) = (rule.submit.clone(), Some("check".to_owned()));
    let charter = changed(&Charter::default(), |next, now| {
        next.found(key(7), NOW)?;
        next.add("ann", key(8), Some("family"), NOW)?;
        next.rotate("ann", key(9), None, MINUTE, NOW)?;
        next.rules.current.insert("*".to_owned(), rule);
        next.revoke("ann", Some(key(8)), false, now)
    });
    charter.unwrap().unwrap()
}

fn seeds() -> Vec<Vec<u8>> {
    let (golden, own) = (golden::records("trust/golden.txt"), codec::encode(&charter()));
    let [task, state, plain, brief] = &golden[..] else { unreachable!() };
    let testimony = Testimony::new(fixtures::kin(), None);
    let rejected = codec::encode(&RejectedRecord::new(1, fixtures::body(), testimony, "no", NOW));
    let mut seeds = vec![
        parts::join([&own]),
        parts::join([&own, task, state]),
        parts::join([plain, task, state]),
        parts::join([plain, brief]),
        parts::join([plain, &rejected]),
    ];
    let theirs = golden::exported("charter").remove(0);
    seeds.extend(golden::exported("proof").iter().map(|it| parts::join([&theirs, it])));
    let tasks = task::TARGET.seeds().into_iter().step_by(7);
    seeds.extend(tasks.map(|task| [parts::join([plain]), task].concat()));
    seeds
}
