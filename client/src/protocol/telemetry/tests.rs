use proptest::prelude::*;

use super::attempt::AttemptSpan;
use super::context::TraceContext;
use crate::protocol::codec;

const TRACE: &str = "5e1f0c3a9b7d42e68a10c4f7d2b39e05";
const SPAN: &str = "00a1b2c3d4e5f607";

fn context() -> TraceContext {
    format!("00-{TRACE}-{SPAN}-01").parse().unwrap()
}

#[test]
fn a_traceparent_passes_unchanged_and_a_later_version_as_00() {
    for (given, flags) in [
        (format!("00-{TRACE}-{SPAN}-00"), "00"),
        (format!(" \t00-{TRACE}-{SPAN}-09 "), "09"),
        (format!("cc-{TRACE}-{SPAN}-ff"), "03"),
        (format!("01-{TRACE}-{SPAN}-01-more-fields"), "01"),
    ] {
        let context: TraceContext = given.parse().unwrap();
        assert_eq!(context.traceparent(), format!("00-{TRACE}-{SPAN}-{flags}"));
    }
}

#[test]
fn an_invalid_traceparent_is_refused_by_name_or_dropped_with_its_state() {
    for (given, why) in [
        (String::new(), "hex digits"),
        (format!("00-{}-{SPAN}-01", TRACE.to_uppercase()), "lower-case"),
        (format!("00-+{}-{SPAN}-01", &TRACE[1..]), "hex digits"),
        (format!("00-{TRACE}-{SPAN}"), "hex digits"),
        (format!("01-{TRACE}-{SPAN}-01.more"), "hex digits"),
        (format!("00-{TRACE}-{SPAN}-01-more"), "four fields"),
        (format!("ff-{TRACE}-{SPAN}-01"), "no version ff"),
        (format!("00-{:032}-{SPAN}-01", 0), "trace id is all zeros"),
        (format!("00-{TRACE}-{:016}-01", 0), "span id is all zeros"),
    ] {
        let error = given.parse::<TraceContext>().unwrap_err();
        assert!(error.to_string().contains(why), "{error}");
        assert_eq!(error.field(), Some("traceparent"));
        assert_eq!(TraceContext::from_headers(&given, Some("a=1")), None);
    }
}

#[test]
fn an_invalid_tracestate_is_refused_by_name_or_dropped_alone() {
    let many = (0..33).map(|n| format!("k{n}=1")).collect::<Vec<_>>().join(",");
    let long = format!("a={}", "v".repeat(257));
    for given in ["a", "A=1", "@a=1", "a =1", "a=", "a=1=2", "a=é", "a=\n", "a=1,a=2", &many, &long]
    {
        assert_eq!(context().with_tracestate(given).unwrap_err().field(), Some("tracestate"));
        let lenient = TraceContext::from_headers(&context().traceparent(), Some(given));
        assert_eq!(lenient, Some(context()));
    }
}

#[test]
fn a_long_tracestate_loses_whole_entries_the_large_ones_first() {
    let kept = |list: &str| context().with_tracestate(list).unwrap().tracestate().map(String::from);
    assert_eq!(kept(" , "), None);
    assert_eq!(kept("1t@s= x ,,\tb=2").unwrap(), "1t@s= x,b=2");
    let entry = |key: &str, bytes: usize| format!("{key}={}", "v".repeat(bytes - 2));
    let small = ["a", "b", "c", "d", "e", "f"].map(|key| entry(key, 100));
    let list = format!("{},{}", entry("z", 129), small.join(","));
    assert_eq!(kept(&list).unwrap(), small[..5].join(","));
}

#[test]
fn a_stored_context_is_read_back_and_a_bad_one_counts_as_absent() {
    let context = Some(context().with_tracestate("a=1").unwrap());
    let span = AttemptSpan { fence: 1, context, parent: Some(u64::MAX), recorded: false };
    assert_eq!(codec::decode_part::<AttemptSpan>(&codec::encode(&span)).unwrap(), span);
    for bad in [serde_json::json!(7), serde_json::json!({ "traceparent": "00-" })] {
        let stored = codec::encode(&serde_json::json!({ "fence": 1, "context": bad }));
        assert_eq!(codec::decode_part::<AttemptSpan>(&stored).unwrap().context, None);
    }
}

proptest! {
    #![proptest_config(crate::protocol::testing::seeded(256))]

    #[test]
    fn what_is_accepted_is_bounded_and_reads_back(list in "([a-z]{1,3}=[ -<é]{1,200},){0,8}") {
        let first = TraceContext::from_headers(&context().traceparent(), Some(&list)).unwrap();
        prop_assert!(first.tracestate().unwrap_or_default().len() <= 512);
        let again = TraceContext::from_headers(&first.traceparent(), first.tracestate());
        prop_assert_eq!(again, Some(first));
    }
}
