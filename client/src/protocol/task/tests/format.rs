//! The stored form of format 1. The files beside this one are what it wrote; they never change.

use data_encoding::HEXLOWER_PERMISSIVE;
use rmpv::Value;

use super::*;
use crate::protocol::task::record::Admission;
use crate::{Cause, ErrorKind, State};

fn golden(hex: &str) -> Entry {
    let hex: String = hex.split_whitespace().collect();
    Entry { revision: 1, value: Some(HEXLOWER_PERMISSIVE.decode(hex.as_bytes()).unwrap().into()) }
}

fn with_field(record: &[u8], name: &str, value: Value) -> Vec<u8> {
    let Ok(Value::Map(mut fields)) = rmp_serde::from_slice(record) else { panic!("not a map") };
    fields.retain(|(key, _)| key.as_str() != Some(name));
    fields.push((name.into(), value));
    rmp_serde::to_vec(&Value::Map(fields)).unwrap()
}

#[test]
fn golden_records_are_written_and_read_unchanged() {
    let mut world = World::new(&Wishes::default());
    let task = golden(include_str!("golden/task.hex"));

    let fence = world.deliver().unwrap();
    world.finish(fence, &Verdict::Failed(Cause::Error, "no".to_owned())).unwrap();
    world.pass(seconds(1));
    let fence = world.deliver().unwrap();
    let running = world.state.clone();
    world.finish(fence, &Verdict::Done(body(42))).unwrap();

    assert_eq!(task.value, Some(codec::encode(&world.task.record)));
    assert_eq!(StoredTask::decode(world.task.id(), &task), Ok(Some(world.task.clone())));
    assert_eq!(golden(include_str!("golden/running.hex")).value, running.value);
    assert_eq!(golden(include_str!("golden/succeeded-by.hex")).value, world.state.value);
    // An outcome need not name its holder.
    let succeeded = golden(include_str!("golden/succeeded.hex"));
    let state = Current::of(&world.task, &succeeded).unwrap().unwrap().record;
    assert_eq!(
        (state.state, state.outcome().unwrap().unwrap().result),
        (State::Succeeded, Some(body(42)))
    );

    let config = golden(include_str!("golden/config.hex")).value.unwrap();
    assert_eq!(
        (codec::decode(&config), config),
        (Ok(Config::default()), codec::encode(&Config::default()))
    );
}

#[test]
fn unknown_fields_survive_a_rewrite() {
    let mut world = World::new(&Wishes::default());
    let fence = world.deliver().unwrap();
    let newer =
        Value::Array(vec![Value::Binary(vec![1, 2]), u64::MAX.into(), Value::Ext(4, vec![9])]);
    world.put_bytes(with_field(world.state.value.as_ref().unwrap(), "newer", newer.clone()));
    world.finish(fence, &Verdict::Failed(Cause::GaveUp, String::new())).unwrap();
    let stored: Value = rmp_serde::from_slice(world.state.value.as_ref().unwrap()).unwrap();
    assert_eq!(stored["newer"], newer);

    let task = with_field(&codec::encode(&world.task.record), "newer", newer.clone());
    let entry = Entry { revision: 1, value: Some(task.into()) };
    world.task = StoredTask::decode(world.task.id(), &entry).unwrap().unwrap();
    world.retry().unwrap();
    let stored: Value = rmp_serde::from_slice(&codec::encode(&world.task.record)).unwrap();
    assert_eq!(stored["newer"], newer);
}

#[test]
fn a_newer_releases_record_is_left_alone_but_a_damaged_one_gives_way() {
    let mut world = World::new(&Wishes::default());
    let record = codec::encode(&world.task.record);
    let admit = |bytes: Vec<u8>| {
        let found =
            StoredTask::decode(world.task.id(), &Entry { revision: 3, value: Some(bytes.into()) });
        StoredTask::admit(world.task.id(), None, 3, found)
    };
    let requires = || Value::Array(vec!["time-travel".into()]);
    let reshaped = with_field(&with_field(&record, "deadline", "soon".into()), "v", 2.into());
    for newer in [with_field(&record, "requires", requires()), reshaped] {
        assert_eq!(admit(newer).unwrap_err().kind(), ErrorKind::Unsupported);
    }
    let deep = [&[0x81, 0xa1, b'x'][..], &[0x91; 100_000]].concat();
    for damaged in [with_field(&record, "deadline", "soon".into()), b"{}".to_vec(), vec![], deep] {
        assert_eq!(admit(damaged), Ok(Admission::Write(3)));
    }

    world.deliver().unwrap();
    world.put_bytes(with_field(world.state.value.as_ref().unwrap(), "requires", requires()));
    assert_eq!(Current::of(&world.task, &world.state).unwrap_err().kind(), ErrorKind::Unsupported);
}
