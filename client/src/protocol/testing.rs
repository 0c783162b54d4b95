//! Inputs for the tests: generated, and published.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};
use serde_json::Value;

/// The same cases on every run.
pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(0xfe9ce),
        failure_persistence: None,
        ..Config::default()
    }
}

/// JSON values with integers from `integers`.
pub fn json(integers: impl Strategy<Value = i64> + 'static) -> impl Strategy<Value = Value> {
    let text = || prop::collection::vec(any::<char>(), 0..5).prop_map(String::from_iter);
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        integers.prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 32, 5, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..5).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..5).prop_map(Value::from_iter),
        ]
    })
}

/// The folder of published test data, if there is one.
pub fn vectors() -> Option<std::path::PathBuf> {
    let folder = std::env::var_os("FENCEPOST_VECTORS");
    if folder.is_none() {
        // Unlike `eprintln!`, this gets past the test harness's capture.
        let notice = b"left out: the published vectors, since FENCEPOST_VECTORS is not set\n";
        _ = std::io::Write::write_all(&mut std::io::stderr(), notice);
    }
    folder.map(Into::into)
}
