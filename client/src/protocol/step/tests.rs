use rmpv::Value;

use super::*;
use crate::protocol::checkpoint::record::CheckpointRecord;
use crate::protocol::config::Config;
use crate::protocol::id::Key;
use crate::protocol::payload::IntoPayload;
use crate::protocol::task::policy::Wishes;
use crate::protocol::task::record::Submission;

const NOW: Time = Time(9);

fn body(value: u64) -> Body {
    Body::inline(&value.into_payload().unwrap())
}

fn task(incarnation: u64) -> StoredTask {
    let submission = Submission {
        id: TaskId::derive("math.double", &21.into_payload().unwrap(), &Key::new()).unwrap(),
        incarnation: Nonce(incarnation),
        at: NOW,
        payload: body(21),
        digest: None,
        event: None,
        link: None,
        brief: None,
        publisher: None,
        tick: None,
        salt: None,
        trace: None,
        policy: Wishes::default().settle(&Config::default()).unwrap(),
    };
    StoredTask::new(submission, Default::default(), None)
}

fn call(fence: u64, nonce: u64, unsafe_to_repeat: bool) -> Call {
    let input = input_digest(&Payload::from_json("null").unwrap()).unwrap();
    Call {
        name: "pay".into(),
        input,
        unsafe_to_repeat,
        fence,
        nonce: Nonce(nonce),
        undo: None,
        abandoned: Vec::new(),
    }
}

fn start(found: Option<&StepRecord>, call: &Call) -> StepRecord {
    match StepRecord::open(&task(7), found, call, NOW) {
        Opening::Start(intent) => *intent,
        other => panic!("{other:?}"),
    }
}

fn entry(value: impl Into<Bytes>) -> Entry {
    Entry { revision: 1, value: Some(value.into()) }
}

fn golden(hex: &str) -> Entry {
    entry(HEXLOWER.decode(hex.split_whitespace().collect::<String>().as_bytes()).unwrap())
}

#[test]
fn golden_records_are_written_and_read_unchanged_and_only_by_their_incarnation() {
    let intent = start(None, &call(5, 6, true));
    let done =
        StepRecord::close(Some(&intent), "pay", (5, None), &Ending::Done(body(42)), NOW).unwrap();
    let stored = golden(include_str!("step.hex"));
    assert_eq!(stored.value, Some(codec::encode(&done)));
    assert_eq!(StepRecord::decode(&task(7), "key", &stored), Ok(Some(done)));
    assert_eq!(StepRecord::decode(&task(8), "key", &stored), Ok(None));

    let content = Body::inline(&Payload::from_json(r#"{"version":1,"phase":"a"}"#).unwrap());
    let saved = CheckpointRecord::new(&task(7), None, content, Some(5), Nonce(6), NOW);
    let stored = golden(include_str!("checkpoint.hex"));
    assert_eq!(stored.value, Some(codec::encode(&saved)));
    assert_eq!(CheckpointRecord::decode(&task(7), &stored), Ok(Some(saved)));
    assert_eq!(CheckpointRecord::decode(&task(8), &stored), Ok(None));
}

#[test]
fn the_idempotency_key_is_golden_and_differs_by_incarnation_and_step() {
    let key = idempotency_key(&task(7), "pay");
    assert_eq!(key, "3ede05544aa0604ddd32435958f3c033");
    assert_ne!(key, idempotency_key(&task(8), "pay"));
    assert_ne!(key, idempotency_key(&task(7), "mail"));
}

#[test]
fn an_intent_is_its_own_calls_and_holds_back_others() {
    let intent = start(None, &call(5, 6, true));
    let open = |call: &Call| StepRecord::open(&task(7), Some(&intent), call, NOW);
    assert_eq!(open(&call(5, 6, true)), Opening::Run);
    assert_eq!(open(&call(5, 7, true)), Opening::Busy);
    let after_a_drop = Call { abandoned: vec![Nonce(6)], ..call(5, 7, true) };
    for later in [call(6, 6, true), call(6, 7, false), after_a_drop] {
        assert!(matches!(open(&later), Opening::Halt(Cause::OutcomeUnknown, _)));
    }
}

#[test]
fn a_repeated_report_of_not_done_leaves_a_later_call_alone() {
    let ending = Ending::NotDone("refused".into());
    let report = |found| StepRecord::close(Some(found), "pay", (5, Some(Nonce(6))), &ending, NOW);
    let first = start(None, &call(5, 6, true));
    let second = start(Some(&report(&first).unwrap()), &call(5, 7, true));
    assert_eq!(report(&second).unwrap().stage, Stage::Started);
}

#[test]
fn unknown_fields_survive_and_unknown_features_are_refused() {
    let with = |name: &str, value: Value| {
        let bytes = codec::encode(&start(None, &call(5, 6, false)));
        let Ok(Value::Map(mut fields)) = rmp_serde::from_slice(&bytes) else { panic!("no map") };
        fields.push((name.into(), value));
        StepRecord::decode(&task(7), "key", &entry(codec::encode(&Value::Map(fields))))
    };
    let again = start(with("newer", 1.into()).unwrap().as_ref(), &call(6, 7, false));
    let settled = again.settle(None, NOW).unwrap();
    assert_eq!((settled.runs, &settled.unknown["newer"]), (2, &1.into()));
    let refused = with("requires", Value::Array(vec!["time-travel".into()])).unwrap_err();
    assert_eq!(refused.kind(), ErrorKind::Unsupported);
}
