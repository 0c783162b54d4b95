//! A JSON pointer on a line and a document after it, or else a MessagePack payload.

use serde_json::Value;

use super::Target;
use super::parts::first_line;
use crate::protocol::id::{Key, TaskId};
use crate::protocol::json::{canonical, compact, select};
use crate::protocol::payload::{IntoPayload, Payload};

pub static TARGET: Target = Target::new(run, seeds);

fn run(input: &[u8]) {
    if let Ok(payload) = Payload::from_msgpack(input) {
        let text = payload.as_json().expect("MessagePack becomes JSON");
        assert_eq!(compact(text).as_deref(), Ok(text));
        document(text, "");
    }
    if let Ok(text) = str::from_utf8(input) {
        let (pointer, text) = first_line(text);
        document(text, pointer);
    }
}

fn document(text: &str, pointer: &str) {
    let theirs = serde_json::from_str::<Value>(text.strip_prefix('\u{feff}').unwrap_or(text));
    let (short, ordered) = match (compact(text), canonical(text)) {
        (Ok(short), Ok(ordered)) => (short, ordered),
        (Err(why), Err(other)) => {
            assert_eq!(why, other);
            let stricter = ["duplicate key", "wider than 64 bits", "nesting is deeper"];
            let is_stricter = stricter.iter().any(|words| why.to_string().contains(words));
            return assert!(theirs.is_err() || is_stricter, "{why}");
        }
        differing => panic!("{differing:?}"),
    };
    assert_eq!(compact(&short).as_ref(), Ok(&short));
    assert_eq!(canonical(&short).as_ref(), Ok(&ordered));
    assert_eq!(canonical(&ordered).as_ref(), Ok(&ordered));
    let id = |text, key| TaskId::derive("job", &Payload::from_json(text).unwrap(), &key);
    assert_eq!(id(text, Key::new().field(pointer)), id(&ordered, Key::new().field(pointer)));

    // serde_json gives this key a meaning of its own.
    if !ordered.contains("$serde_json::private::") {
        compare(&theirs.expect("serde_json takes what we take"), &ordered, pointer);
    }
}

fn compare(value: &Value, ordered: &str, pointer: &str) {
    let typed = value.into_payload().expect("a parsed value is a payload");
    assert_eq!(canonical(typed.as_json().unwrap()).as_deref(), Ok(ordered));
    if !has_wide_integer(value) {
        assert_eq!(serde_json_canonicalizer::to_string(value).unwrap(), ordered);
    }
    let theirs = value.pointer(pointer).map(|part| canonical(&part.to_string()).unwrap());
    match select(ordered, pointer) {
        Ok(part) => assert_eq!(Some(part), theirs.as_deref()),
        // We refuse the empty pointer and a stray `~`, and serde_json does not.
        Err(why) => {
            assert!(theirs.is_none() || !why.to_string().contains("\" is missing"), "{why}")
        }
    }
}

/// Such an integer keeps its digits here, and RFC 8785 rounds it.
fn has_wide_integer(value: &Value) -> bool {
    match value {
        Value::Number(number) => number.as_i128().is_some_and(|whole| whole.abs() > 1 << 53),
        Value::Array(items) => items.iter().any(has_wide_integer),
        Value::Object(members) => members.values().any(has_wide_integer),
        _ => false,
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    for (pointer, text) in [
        ("/n", r#"{"url": "https://example.com", "n": 1.0}"#),
        ("/a~1b/~0/1/", r#"{"a/b": {"~": [10, {"": null}]}, "z": [true, false]}"#),
        ("/0", "[9007199254740993, -0, 1E21, 100000000000000000000, 5e-324, 0.000001, -1.5e+300]"),
        ("/😀", r#"{"\ud83d\ude00": "\b\f\n\r\t\/\\\"\u001f", "\uffff": "é", "a": {}}"#),
    ] {
        seeds.push(format!("{pointer}\n{text}").into_bytes());
        seeds.push(rmp_serde::to_vec(&serde_json::from_str::<Value>(text).unwrap()).unwrap());
    }
    seeds
}
