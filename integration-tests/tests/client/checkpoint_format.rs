//! The checkpoint parser against the published schema.

use fencepost_client::ErrorKind;
use fencepost_client::checkpoint::Checkpoint;
use serde_json::{Value, json};

use crate::support::refused;

#[test]
fn the_parser_and_the_schema_agree_and_refusals_name_the_field() {
    let schema: Value =
        serde_json::from_str(include_str!("../../../docs/checkpoint.schema.json")).unwrap();
    let (mut compiler, mut schemas) = (boon::Compiler::new(), boon::Schemas::new());
    compiler.add_resource("urn:checkpoint", schema).unwrap();
    let index = compiler.compile("urn:checkpoint", &mut schemas).unwrap();
    let valid = |sample: &Value| schemas.validate(sample, index).is_ok();
    let with = |name: &str, value: Value| {
        let mut sample = json!({ "version": 1, "phase": "draft" });
        sample[name] = value;
        sample
    };
    let output = |output: Value| with("outputs", json!({ "a": output }));
    let file = |path: &str| output(json!({ "path": path, "sha256": "aB".repeat(32) }));

    let mut good = vec![
        with("version", json!(1.0)),
        with("$schema", json!("checkpoint.schema.json")),
        with("next_action", json!("é\n")),
        with("next_action", json!("")),
        with("next_action", Value::Null),
        with("outputs", Value::Null),
        output(json!({ "value": null })),
        output(json!({ "value": { "path": [u64::MAX] } })),
    ];
    good.extend(["a", "./a b/é.md", "..a/b..", "..."].map(file));
    for sample in good {
        let read = Checkpoint::from_json(&sample.to_string()).unwrap();
        let written = serde_json::to_string(&read).unwrap();
        assert!(valid(&sample), "{sample}");
        assert!(valid(&serde_json::from_str(&written).unwrap()), "{written}");
        assert_eq!(Checkpoint::from_json(&written), Ok(read));
    }

    let mut bad = vec![
        (json!([]), "it is an array"),
        (json!({ "phase": "a" }), "\"/version\" is missing"),
        (json!({ "version": 1 }), "\"/phase\" is missing"),
        (with("version", json!(2)), "/version"),
        (with("version", json!("1")), "/version"),
        (with("phase", json!("")), "/phase"),
        (with("phase", Value::Null), "/phase"),
        (with("next_action", json!(3)), "/next_action"),
        (with("next-action", json!("a")), "/next-action"),
        (with("$schema", json!(1)), "/$schema"),
        (with("outputs", json!([])), "/outputs"),
        (output(json!(3)), "/outputs/a"),
        (output(json!({})), "/outputs/a/path"),
        (output(json!({ "value": 1, "path": "a" })), "/outputs/a/path"),
        (output(json!({ "path": "a" })), "/outputs/a/sha256"),
        (output(json!({ "path": "a", "sha256": "ab" })), "/outputs/a/sha256"),
        (output(json!({ "path": "a", "sha256": "g".repeat(64) })), "/outputs/a/sha256"),
    ];
    let paths = ["", "/a", "..", "../a", "a/../../b", "a/", "a//b", "a\\b", "C:a", "a\0", "a\n"];
    bad.extend(paths.map(|path| (file(path), "/outputs/a/path")));
    for (sample, field) in bad {
        assert!(!valid(&sample), "{sample}");
        refused(Checkpoint::from_json(&sample.to_string()), ErrorKind::InvalidInput, field);
    }
}
