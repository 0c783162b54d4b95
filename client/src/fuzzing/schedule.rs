//! A schedule's record, as a keeper fires it.

use std::time::Duration;

use bytes::Bytes;

use super::checks::{opened, rewritten, spelled};
use super::fixtures::{self, MINUTE, NOW, body, entry};
use super::{Target, parts, task};
use crate::protocol::codec;
use crate::protocol::config::Config;
use crate::protocol::schedule::missed::Missed;
use crate::protocol::schedule::record::Stored;
use crate::protocol::schedule::terms::{Mandate, Template, Terms};
use crate::protocol::task::record::StoredTask;
use crate::protocol::time::Time;
use crate::protocol::trust::said;

pub static TARGET: Target = Target::new(run, seeds);

const SINCE: Time = Time(NOW.0 - 200_000_000);

fn run(input: &[u8]) {
    let Some(mut stored) = parts::split(input).first().and_then(decode) else { return };
    [stored.due(), stored.record.skipped].into_iter().flatten().for_each(spelled);
    opened(&stored.record.template.payload);

    stored.begin(NOW, stored.blocker().is_some());
    store(&stored);
    if let Some(([tick, ..], template)) = stored.owed() {
        let tick = *tick;
        match template.task(fixtures::lenient(), &Config::default(), ("daily", tick)) {
            Ok(made) => {
                task::decode(&rewritten(&made.record)).expect("a tick's task can be read");
                stored.fired(tick, made.id().clone());
            }
            Err(why) => stored.failed(tick, &why.to_string()),
        }
    }
    let cursor = stored.record.cursor;
    stored.finish();
    stored.set_paused(false, NOW);
    assert!(stored.record.cursor >= cursor && stored.record.cursor >= stored.terms.since);
    stored.replace(template("@daily", "UTC", Missed::Skip), NOW, false).unwrap();
    store(&stored);
}

fn decode(bytes: &Bytes) -> Option<Stored> {
    Stored::decode("schedule", &entry(1, bytes)).ok()?
}

fn store(stored: &Stored) {
    decode(&rewritten(&stored.record)).expect("a written schedule can be read");
}

fn template(cron: &str, zone: &str, missed: Missed) -> Template {
    let terms = Terms {
        cron: cron.to_owned(),
        time_zone: zone.to_owned(),
        subject: "job".to_owned(),
        content: Bytes::copy_from_slice(&said::content(&body())),
        policy: fixtures::policy(),
        missed,
        grace_ms: Duration::from_secs(90).into(),
        skip_overlap: missed == Missed::Latest,
        since: SINCE,
    };
    Template { mandate: Mandate { terms: codec::encode(&terms), proof: None }, payload: body() }
}

pub(super) fn ticked_task() -> StoredTask {
    let template = template("* * * * *", "UTC", Missed::Skip);
    template.task(fixtures::lenient(), &Config::default(), ("daily", NOW)).unwrap()
}

fn seeds() -> Vec<Vec<u8>> {
    let mut seeds = Vec::new();
    let mut keep = |stored: &Stored| seeds.push(parts::join([codec::encode(&stored.record)]));
    for (cron, zone, missed) in [
        ("* * * * *", "UTC", Missed::All(3)),
        ("*/20 * * * * *", "Australia/Lord_Howe", Missed::Latest),
        ("30 2 L * MON-FRI", "Europe/Berlin", Missed::Skip),
    ] {
        let mut stored = Stored::new(template(cron, zone, missed)).unwrap();
        keep(&stored);
        stored.replace(template("@hourly", zone, missed), SINCE + MINUTE * 2, false).unwrap();
        stored.fired(SINCE, fixtures::kin().id);
        stored.failed(SINCE, "no");
        stored.set_paused(true, NOW);
        keep(&stored);
    }
    seeds
}
