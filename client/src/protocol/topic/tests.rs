use std::time::Duration;

use data_encoding::HEXLOWER;
use rmpv::Value;

use super::event::{EventId, Publication, StoredEvent};
use super::group::{GroupRecord, Request, needs_own_blob};
use crate::error::ErrorKind;
use crate::protocol::codec::{self, Entry};
use crate::protocol::config::Config;
use crate::protocol::id::Key;
use crate::protocol::layout::{state_key, task_key};
use crate::protocol::payload::{Body, Payload};
use crate::protocol::subject::Pattern;
use crate::protocol::task::policy::Wishes;
use crate::protocol::task::record::Nonce;
use crate::protocol::time::Time;

const START: Time = Time(1_800_000_000_000_000);
const DAY: Duration = Duration::from_secs(86_400);

fn event() -> StoredEvent {
    let payload = Payload::from_json(r#"{"n":1}"#).unwrap();
    let id = EventId::derive("order.paid", &payload, &Key::new()).unwrap();
    let payload = Body::inline(&payload);
    let said =
        Publication { id, incarnation: Nonce(7), at: START, payload, digest: None, trace: None };
    StoredEvent { proof: None, revision: 10, said }
}

fn request() -> Request {
    let (name, pattern) = ("mail/é".to_owned(), "order.>".to_owned());
    Request { name, pattern, only_new: true, wishes: Wishes::default() }
}

fn group(after: u64) -> GroupRecord {
    request().found(vec![after], &Config::default(), START, Nonce(9)).unwrap()
}

#[test]
fn golden_records_and_keys() {
    let (event, group) = (event(), group(9));
    let id = group.task_id(&event);
    let (event_bytes, group_bytes) = (event.said.encode(), codec::encode(&group));
    let [event_hex, group_hex] = [&event_bytes, &group_bytes].map(|bytes| HEXLOWER.encode(bytes));
    let lines = [event.said.id.key(), event_hex, group_hex, task_key(&id), state_key(&id)];
    assert_eq!(lines.join("\n"), include_str!("golden.txt").trim_end());

    let entry = |bytes| Entry { revision: 10, value: Some(bytes) };
    assert_eq!(StoredEvent::decode(&event.said.id, &entry(event_bytes)).unwrap(), Some(event));
    assert_eq!(GroupRecord::decode(&entry(group_bytes)).unwrap(), Some(group));
}

#[test]
fn an_amendment_keeps_unknown_fields_and_a_newer_record_is_left_alone() {
    let with = |name: &str, value: Value| {
        let Ok(Value::Map(mut fields)) = rmp_serde::from_slice(&codec::encode(&group(9))) else {
            panic!("a record is a map");
        };
        fields.push((name.into(), value));
        GroupRecord::decode(&Entry { revision: 1, value: Some(codec::encode(&Value::Map(fields))) })
    };
    let (stored, config) = (with("colour", "teal".into()).unwrap().unwrap(), Config::default());
    let mut request = request();
    assert_eq!(request.amend(&stored, &config, Nonce(1)).unwrap(), None);
    request.wishes.attempts = Some(2);
    let amended = request.amend(&stored, &config, Nonce(1)).unwrap().unwrap();
    assert_eq!((amended.attempts, amended.incarnation), (2, stored.incarnation));
    assert!(codec::encode(&amended).ends_with(b"teal"));

    let newer = with("requires", Value::Array(vec!["time-travel".into()]));
    assert_eq!(newer.unwrap_err().kind(), ErrorKind::Unsupported);
}

#[test]
fn a_group_takes_the_matching_events_after_its_start() {
    let takes = |after| group(after).takes(&event(), &Config::default());
    assert_eq!([takes(9), takes(10)], [true, false]);
    let matches = |pattern| Pattern::parse(pattern).unwrap().matches("a.b");
    assert_eq!(["a.b", "a.*", "*.b", "a.>", ">"].map(matches), [true; 5]);
    assert_eq!(["a", "*", "a.c", "a.b.>", "a.b.*"].map(matches), [false; 5]);
}

#[test]
fn a_task_never_expires_before_its_event_nor_outlives_its_blob() {
    let (mut event, config) = (event(), Config::default());
    let deadline = |now| {
        let task = group(9).task(&event, event.said.payload.clone(), &config, now);
        task.unwrap().record.deadline
    };
    assert_eq!([START, START + 13 * DAY].map(deadline), [START + 14 * DAY, START + 20 * DAY]);

    assert!(!needs_own_blob(&event, &config, START + DAY));
    event.said.payload = Body::in_blob(&Payload::from_bytes("large"), "name".to_owned());
    assert_eq!([START, START + DAY].map(|now| needs_own_blob(&event, &config, now)), [false, true]);
}
