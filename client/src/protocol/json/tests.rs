use proptest::prelude::*;
use serde_json::Value;

use super::*;
use crate::protocol::payload::IntoPayload;
use crate::protocol::testing::{json, seeded, vectors};

fn refusal(text: &str) -> String {
    assert_eq!(compact(text).unwrap_err(), canonical(text).unwrap_err());
    compact(text).unwrap_err().to_string()
}

#[test]
fn compacting_keeps_order_and_spelling() {
    let text = "\u{feff} {\r\n \"b\": 1.0, \"a\" : [ 1E3, \"\\u0041 b\" ] }\n";
    assert_eq!(compact(text).unwrap(), r#"{"b":1.0,"a":[1E3,"\u0041 b"]}"#);
    assert_eq!(canonical(text).unwrap(), r#"{"a":[1000,"A b"],"b":1}"#);
}

#[test]
fn integers_of_64_bits_keep_their_digits() {
    for digits in ["9007199254740993", "18446744073709551615", "-9223372036854775808"] {
        assert_eq!(canonical(digits).unwrap(), digits);
    }
    assert_eq!(canonical("[-0,-0.0,0e5]").unwrap(), "[0,0,0]");
}

#[test]
fn a_wider_integer_passes_only_as_the_spelling_of_a_double() {
    assert_eq!(canonical("100000000000000000000").unwrap(), canonical("1e20").unwrap());
    for digits in ["18446744073709551616", "100000000000000000001", "-9223372036854775809"] {
        assert!(refusal(digits).contains("wider than 64 bits"), "{digits}");
    }
}

#[test]
fn refusals_name_the_cause_and_the_place() {
    for (text, expected) in [
        ("", "column 1: expected a value, found the end"),
        ("{\n  \"a\": 1,\n  \"b\" 2\n}", "line 3, column 7: expected ':'"),
        (r#"{"é":1,}"#, "column 8: expected a key"),
        (r#"{"a":{"k":1,"\u006b":2}}"#, "column 13: duplicate key \"k\""),
        ("[1e999]", "too large to be finite"),
        ("[NaN]", "not finite"),
        ("[-Infinity]", "not finite"),
        ("{'a':1}", "straight double quotes"),
        ("[1] // note", "a comment"),
        ("[01]", "column 3: expected ',' or ']'"),
        ("1 2", "the end of the text after one value"),
        (r#""\ud800""#, "surrogate"),
        (r#""\ud800\u0041""#, "surrogate"),
        (r#""\u12é4""#, "four hexadecimal digits"),
        (r#""C:\Users""#, "after a backslash"),
        ("\"a\tb\"", "an escape"),
        ("[\"open", "column 2: this string is never closed"),
    ] {
        let message = refusal(text);
        assert!(message.contains(expected), "{text:?} gave {message:?}");
    }
}

#[test]
fn nesting_is_bounded_in_every_input_form() {
    let nested = |depth| format!("{}{}", "[".repeat(depth), "]".repeat(depth));
    assert_eq!(canonical(&nested(100)).unwrap(), nested(100));
    assert!(refusal(&nested(101)).contains("nesting"));
    assert!(refusal(&nested(1_000_000)).contains("nesting"));

    let packed = |depth| [vec![0x91; depth], vec![0xa1, b'x']].concat();
    assert!(from_msgpack(&packed(100)).is_ok());
    assert!(from_msgpack(&packed(1_000_000)).unwrap_err().to_string().contains("depth"));

    let value = |depth| (0..depth).fold(Value::Null, |inner, _| Value::Array(vec![inner]));
    assert!(value(100).into_payload().is_ok());
    assert!(value(500).into_payload().unwrap_err().to_string().contains("nesting"));
}

#[test]
fn a_typed_value_with_no_exact_json_form_is_refused() {
    #[derive(serde::Serialize)]
    struct Reading {
        values: Vec<Option<f32>>,
    }
    let error = Reading { values: vec![None, Some(f32::NAN)] }.into_payload().unwrap_err();
    assert!(error.to_string().contains("NaN is not finite"), "{error}");
    assert!(u128::MAX.into_payload().unwrap_err().to_string().contains("wider than 64 bits"));
}

#[test]
fn pointers_follow_rfc_6901() {
    let text = r#"{"a/b":{"~":[10,{"":null}]}}"#;
    assert_eq!(select(text, "/a~1b/~0/0").unwrap(), "10");
    assert_eq!(select(text, "/a~1b/~0/1/").unwrap(), "null");
    for pointer in ["a", "/a~2", "/a/b", "/a~1b/~0/01", "/a~1b/~0/2", "/a~1b/~0/0/x"] {
        assert!(select(text, pointer).unwrap_err().to_string().contains(pointer));
    }
}

/// Reads the RFC 8785 test files from the folder that `FENCEPOST_VECTORS` names.
#[test]
fn published_rfc_8785_vectors() {
    let Some(folder) = vectors() else { return };
    let folder = folder.join("rfc8785");
    let inputs: Vec<_> = folder.join("input").read_dir().unwrap().map(Result::unwrap).collect();
    assert!(!inputs.is_empty());
    for input in inputs {
        let text = std::fs::read_to_string(input.path()).unwrap();
        let expected = std::fs::read_to_string(folder.join("output").join(input.file_name()));
        assert_eq!(canonical(&text).unwrap(), expected.unwrap());
    }
}

proptest! {
    #![proptest_config(seeded(1000))]

    #[test]
    fn agrees_with_another_rfc_8785_implementation(value in json(-(1_i64 << 53)..1 << 53)) {
        let expected = serde_json_canonicalizer::to_string(&value).unwrap();
        prop_assert_eq!(&canonical(&format!("{value:#}")).unwrap(), &expected);
        prop_assert_eq!(&canonical(&expected).unwrap(), &expected);
    }

    #[test]
    fn damaged_text_is_judged_as_serde_json_judges_it(
        value in json(any::<i64>()),
        place in any::<prop::sample::Index>(),
        stray in prop::sample::select(&['"', '\\', ',', ':', '[', '}', '0', '.', 'e', '-', 'é', 'u'][..]),
    ) {
        let mut text: Vec<char> = value.to_string().chars().collect();
        *place.get_mut(&mut text) = stray;
        let text = String::from_iter(text);
        match (compact(&text), serde_json::from_str::<Value>(&text)) {
            (Ok(ours), Ok(theirs)) => prop_assert_eq!(serde_json::from_str::<Value>(&ours).unwrap(), theirs),
            (Err(error), Ok(_)) => {
                let error = error.to_string();
                prop_assert!(error.contains("duplicate key") || error.contains("wider"), "{}", error);
            }
            (ours, Err(_)) => prop_assert!(ours.is_err(), "accepted {}", text),
        }
    }
}
