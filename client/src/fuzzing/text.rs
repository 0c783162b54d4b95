//! Two lines, read as each short text that has a parser: an id, a subject, a key and its header,
//! a trace context, and so on.

use std::fmt::{Debug, Display};
use std::str::FromStr;

use super::checks::{opened, shown};
use super::fixtures::{self, MINUTE, NOW, SECRET, TRACEPARENT};
use super::parts::first_line;
use super::{Target, golden};
use crate::protocol::admin::census::{Census, Room};
use crate::protocol::admin::roster::Roster;
use crate::protocol::admin::search::{self, Search};
use crate::protocol::admin::{status, unused};
use crate::protocol::id::{self, TaskId};
use crate::protocol::layout::{self, Namespace};
use crate::protocol::payload::{Body, Encoding};
use crate::protocol::run::index::Index;
use crate::protocol::run::question::{Asked, Decision};
use crate::protocol::run::ties::Wait;
use crate::protocol::schedule::missed::Missed;
use crate::protocol::subject::{self, Pattern};
use crate::protocol::task::header::Sighting;
use crate::protocol::task::priority::{self, Priority};
use crate::protocol::task::state::State;
use crate::protocol::telemetry::context::TraceContext;
use crate::protocol::time::Time;
use crate::protocol::topic::event::EventId;
use crate::protocol::trust::charter::Pin;
use crate::protocol::trust::check::Review;
use crate::protocol::trust::key::{self, PublicKey};
use crate::protocol::trust::lock::Locked;
use crate::protocol::trust::vote::Opening;
use crate::protocol::{fence, name};
use crate::store::AckInfo;

pub static TARGET: Target = Target::new(run, seeds);

fn run(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let (first, second) = first_line(text);
    words(first);
    subjects(first, second);
    trace(first, second);
    answers(first, second);
    headers(text);
}

/// What parses is spelled in a way that parses to the same.
fn round_trip<T: FromStr + Display + Debug + PartialEq>(text: &str) -> Option<T> {
    let parsed: T = text.parse().ok()?;
    assert_eq!(parsed.to_string().parse().ok().as_ref(), Some(&parsed));
    Some(parsed)
}

fn words(text: &str) {
    if let Some(id) = round_trip::<TaskId>(text) {
        assert_eq!(TaskId::of_hash(id.subject(), &id.hash_bytes()), id);
        assert!(id.partition(7) < 7);
        assert_eq!(Sighting::of(&layout::task_key(&id), None, 1, NOW).map(|it| it.id), Some(id));
    }
    _ = (round_trip::<EventId>(text), round_trip::<PublicKey>(text), round_trip::<Wait>(text));
    _ = (round_trip::<State>(text), round_trip::<Priority>(text), round_trip::<Missed>(text));
    _ = (text.parse::<Pin>(), Time::parse(text), layout::check_domain(text));
    _ = (AckInfo::parse(text), priority::parse_ticket_key(text), priority::queue_of_tickets(text));
    assert!(id::hashes_beginning(text).is_none_or(|(least, greatest)| least <= greatest));
    assert!(fence::parse(text).ok().is_none_or(|fence| fence::signed(fence).is_ok()));
    if let Ok(secret) = key::parse_seed(text) {
        assert_eq!(key::parse_seed(&key::spell_seed(&secret).unwrap()), Ok(secret));
    }
    if let Ok(token) = name::token("name", text) {
        assert_eq!(name::name(&token).as_deref(), Some(text));
    }
    if let Some(name) = name::name(text) {
        assert_eq!(name::token("name", &name).as_deref(), Ok(text));
    }
    if let Some(namespace) = Namespace::parse(text).ok().or_else(|| unused::owner(text)) {
        let owner = unused::owner(&format!("KV_{}", namespace.work_bucket(3)));
        assert_eq!(owner.as_ref().map(Namespace::as_str), Some(namespace.as_str()));
    }
}

fn subjects(first: &str, second: &str) {
    _ = unused::pattern_served(first, second);
    assert_eq!(subject::overlap(first, second), subject::overlap(second, first));
    let Ok(pattern) = Pattern::parse(first) else { return };
    assert!(subject::covers(first, first));
    let keys = [layout::task_prefix(first), &pattern.ids()].concat();
    assert_eq!(unused::pattern_served(&layout::queue_name(&pattern), &keys), Some(pattern.clone()));
    if subject::check_subject(second).is_ok() {
        let (id, matches) = (TaskId::of_hash(second, &[0; 20]), pattern.matches(second));
        assert_eq!(subject::matches(&pattern.ids(), id.as_str()), matches);
        assert_eq!(subject::overlap(first, second), matches);
    }
}

fn trace(parent: &str, state: &str) {
    if let Some(context) = TraceContext::from_headers(parent, Some(state)) {
        let again = TraceContext::from_headers(&context.traceparent(), context.tracestate());
        assert_eq!(again, Some(context));
    }
}

/// The JSON that verifiers, voters and people give.
fn answers(first: &str, second: &str) {
    let body = Body { encoding: Encoding::Json, data: first.to_owned().into(), blob: None };
    _ = (Review::parse(&body), Opening::parse(&body));
    _ = Locked::parse(&body).map(|locked| locked.open(&SECRET));
    if let Some(answer) = opened(&body) {
        _ = Decision::parse(&answer);
        _ = serde_json::from_str::<Asked>(second).map(|asked| asked.check_answer(&answer));
    }
}

/// Pairs of lines, as the keys and headers that a monitor and a keeper follow.
fn headers(text: &str) {
    let room = Room { tasks: 3, succeeded: 1, grain: MINUTE };
    let (mut census, mut index) = (Census::new(room, NOW), Index::new(2));
    let (mut roster, mut lines) = (Roster::default(), text.split('\n'));
    for revision in 1..20 {
        let (Some(key), header) = (lines.next(), lines.next()) else { break };
        roster.note(key, header, NOW, NOW);
        if let Some(seen) = Sighting::of(key, header, revision, NOW) {
            census.note(&seen);
            index.note(&seen.id, seen.kind, &seen.header);
        }
    }
    let (first, second) = first_line(text);
    for search in [Search::new().limit(1), Search::new().text(first), Search::new().after(second)] {
        shown(&search::find(&[&census], &search, |_| true).ok());
    }
    shown(&status::count(&[&census], &roster.live(NOW), NOW + MINUTE));
    while index.pop(Time(u64::MAX)).is_some() {}
    census.sweep(20, NOW);
    assert_eq!((index.next_due(), census.subjects().count()), (None, 0));
}

fn seeds() -> Vec<Vec<u8>> {
    let (id, other) = (fixtures::kin().id, fixtures::kin().derive("a", "member", "", 0).id);
    let made = [
        format!("{TRACEPARENT}\ncongo=t61rcWkgMzE, a@b=c"),
        format!("{}:3", PublicKey::of(&SECRET)),
        key::spell_seed(&SECRET).unwrap(),
        format!(
            "task.{id}\n7 1 99 from=5\nstate.{id}\nrunning 7 1 until=9\nworker.a\n{} 4 > w",
            u64::MAX
        ),
        format!("state.{id}\nwaiting 7 1 8 handoff\ntask.{id}\n7 1 9\nstate.{id}\nsucceeded 7 1"),
        format!(
            "task.{other}\n7 1 9\nstate.{other}\nfailed 7 1\ntask.{id}\n7 2 9\ntask.{other}\n7 2 9"
        ),
        format!("priority.high.{id}\n5-{}", "0a".repeat(20)),
    ];
    let fixed = [
        "$JS.ACK.KV_fp_default_work0.work_a_0123456789abcdef.1.20.3.1800000000000000000.0",
        "$JS.ACK._.account.KV_fp_default_work0.work_a_0123456789abcdef.1.20.3.4.0.token",
        "a.*.>\na.b.c",
        "KV_fp_my_team_work12",
        "a=2Fb=C3=A9",
        "2027-03-28T00:10:00.5+02:00",
        "all=12",
        r#"{"accept": false, "reason": "no"}"#,
        concat!(
            r#"{"action": "raise", "by": 5, "result": [1]}"#,
            "\n",
            r#"{"kind": "escalation", "prompt": "?", "options": ["raise", "fail"]}"#,
        ),
    ];
    let golden = ["run/golden.txt", "topic/golden.txt", "trust/golden.txt"].map(golden::lines);
    let golden = golden.concat().into_iter().filter(|line| golden::unhex(line).is_none());
    golden.chain(made).chain(fixed.map(str::to_owned)).map(String::into_bytes).collect()
}
