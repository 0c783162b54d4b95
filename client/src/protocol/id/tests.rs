use proptest::prelude::*;
use serde_json::Value;

use super::*;
use crate::protocol::payload::IntoPayload;
use crate::protocol::subject::Pattern;
use crate::protocol::testing::{json, seeded, vectors};

fn id(payload: impl IntoPayload, key: &Key) -> TaskId {
    TaskId::derive("research.summarize", &payload.into_payload().unwrap(), key).unwrap()
}

/// The expected ids come from a separate implementation of `docs/protocol.md`, in Python.
#[test]
fn golden_ids_and_partitions() {
    let text = Payload::from_json(r#"{"url": "https://example.com", "n": 1.0}"#).unwrap();
    let raw = Payload::from_bytes(r#"{"n":1,"url":"https://example.com"}"#);
    for (payload, key, expected, partition) in [
        (&text, Key::new(), "research.summarize.pqone5suknnorekca4bafh7dika6x7mn", 4),
        (
            &text,
            Key::new().scope("run-7"),
            "research.summarize.a3kyhdcal2dnxltbixkto2gfmusqhulh",
            4,
        ),
        (&raw, Key::new(), "research.summarize.3teec4rrh5q76nknuxjdsprzb5g3hni3", 0),
        (
            &text,
            Key::new().explicit("order-1"),
            "research.summarize.r24wihg5chsuag4vgdahtsxt3tzw45qg",
            2,
        ),
        (
            &text,
            Key::new().field("/url").field("/n"),
            "research.summarize.w4bkn3hfciskhwct7dmoabbtbkv4an7v",
            2,
        ),
    ] {
        let id = id(payload.clone(), &key);
        assert_eq!((id.as_str(), id.partition(7)), (expected, partition));
    }
}

#[test]
fn parts_cannot_run_into_each_other() {
    let keyed = |scope: &str, key: &str| id((), &Key::new().scope(scope).explicit(key));
    assert_ne!(keyed("ab", "c"), keyed("a", "bc"));
    assert_ne!(id("x", &Key::new()), id((), &Key::new().explicit("\"x\"")));
}

#[test]
fn bad_subjects_and_keys_are_refused_by_cause() {
    let payload = Payload::from_json("{}").unwrap();
    let (long, deep) = ("a".repeat(256), "a.".repeat(16) + "a");
    for (subject, key, expected) in [
        ("", Key::new(), "it is empty"),
        ("a..b", Key::new(), "empty token"),
        ("a.", Key::new(), "empty token"),
        ("a.*", Key::new(), "wildcard"),
        ("a.>", Key::new(), "wildcard"),
        ("a b", Key::new(), "' ' is not allowed"),
        ("a\r\nPUB", Key::new(), "'\\r' is not allowed"),
        ("é", Key::new(), "'é' is not allowed"),
        (&long, Key::new(), "longer than 255"),
        (&deep, Key::new(), "more than 16 tokens"),
        ("a", Key::new().explicit(""), "a key must be 1 to 1024 bytes"),
        ("a", Key::new().scope("s".repeat(1025)), "a scope must be"),
        ("a", Key::new().explicit("k").field("/a"), "not both"),
        ("a", Key::new().field("/a"), "missing from the payload"),
    ] {
        let message = TaskId::derive(subject, &payload, &key).unwrap_err().to_string();
        assert!(message.contains(expected), "{subject:?} gave {message:?}");
    }
}

#[test]
fn a_pattern_matches_ids_one_token_longer() {
    for (pattern, ids) in [("a.b", "a.b.*"), ("a.*", "a.*.*"), ("a.>", "a.*.>"), (">", "*.>")] {
        assert_eq!(Pattern::parse(pattern).unwrap().ids(), ids);
    }
    assert!(Pattern::parse("a.>.b").is_err() && Pattern::parse("a*").is_err());
}

/// Reads the MessagePack test suite from the folder that `FENCEPOST_VECTORS` names.
#[test]
fn published_msgpack_vectors() {
    let Some(folder) = vectors() else { return };
    let text = std::fs::read(folder.join("msgpack-test-suite.json"));
    let groups: serde_json::Map<_, _> = serde_json::from_slice(&text.unwrap()).unwrap();
    let mut agreed = 0;
    for case in groups.values().flat_map(|group| group.as_array().unwrap()) {
        let plain = ["nil", "bool", "number", "string", "array", "map"]
            .iter()
            .find_map(|kind| case.get(kind));
        let text = case["bignum"].as_str().map(str::to_owned).or(plain.map(Value::to_string));
        for encoding in case["msgpack"].as_array().unwrap() {
            let hex = encoding.as_str().unwrap().replace('-', "");
            let packed =
                Payload::from_msgpack(&data_encoding::HEXLOWER.decode(hex.as_bytes()).unwrap());
            let Some(text) = &text else {
                assert!(packed.is_err(), "{hex} has no JSON form");
                continue;
            };
            let expected = id(Payload::from_json(text).unwrap(), &Key::new());
            assert_eq!(id(packed.unwrap(), &Key::new()), expected, "{hex} against {text}");
            agreed += 1;
        }
    }
    assert!(agreed > 100, "only {agreed} encodings were checked");
}

/// The value as JSON, with keys in reverse order, spaces, and every character escaped.
fn respell(value: &Value) -> String {
    let text = |text: &str| {
        format!(
            "\"{}\"",
            text.encode_utf16().map(|unit| format!("\\u{unit:04X}")).collect::<String>()
        )
    };
    match value {
        Value::String(string) => text(string),
        Value::Array(items) => {
            format!("[ {} ]", items.iter().map(respell).collect::<Vec<_>>().join(" ,\r\n"))
        }
        Value::Object(members) => {
            let members = members
                .iter()
                .rev()
                .map(|(key, item)| format!("{} : {}", text(key), respell(item)));
            format!("{{\t{} }}", members.collect::<Vec<_>>().join(", "))
        }
        Value::Number(number) if number.is_f64() => format!("{:E}", number.as_f64().unwrap()),
        other => other.to_string(),
    }
}

proptest! {
    #![proptest_config(seeded(500))]

    #[test]
    fn every_spelling_of_a_value_gives_one_id(value in json(any::<i64>())) {
        let expected = id(&value, &Key::new());
        prop_assert_eq!(&id(Payload::from_json(&respell(&value)).unwrap(), &Key::new()), &expected);
        let packed = Payload::from_msgpack(&rmp_serde::to_vec(&value).unwrap()).unwrap();
        prop_assert_eq!(&id(packed, &Key::new()), &expected);
        prop_assert_eq!(&expected.as_str().parse::<TaskId>().unwrap(), &expected);
    }

    #[test]
    fn ids_are_equal_exactly_when_the_content_is(a in json(-2_i64..2), b in json(-2_i64..2)) {
        let [left, right] = [&a, &b].map(|value| serde_json_canonicalizer::to_string(value).unwrap());
        prop_assert_eq!(id(&a, &Key::new()) == id(&b, &Key::new()), left == right);
    }

    #[test]
    fn neighbouring_64_bit_integers_differ(n in (1_u64 << 53)..u64::MAX) {
        prop_assert_ne!(id(n, &Key::new()), id(n + 1, &Key::new()));
    }

    #[test]
    fn only_the_key_fields_count(kept in json(any::<i64>()), a in json(any::<i64>()), b in json(any::<i64>())) {
        let with = |kept: &Value, other: &Value| {
            id(serde_json::json!({ "kept": kept, "other": other }), &Key::new().field("/kept"))
        };
        prop_assert_eq!(with(&kept, &a), with(&kept, &b));
        prop_assert_ne!(with(&kept, &a), with(&serde_json::json!([kept]), &a));
    }

    #[test]
    fn any_bytes_are_a_payload_or_an_error(bytes in prop::collection::vec(any::<u8>(), 0..24)) {
        if let Ok(payload) = Payload::from_msgpack(&bytes) {
            prop_assert!(payload.decode::<Value>().is_ok());
        }
        prop_assert!(String::from_utf8_lossy(&bytes).parse::<TaskId>().is_err());
    }
}
