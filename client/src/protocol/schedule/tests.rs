use std::collections::BTreeMap;
use std::time::Duration;

use bytes::Bytes;
use proptest::prelude::*;

use super::agenda::{Agenda, Reading, SCHEDULES_MAX};
use super::calendar::Calendar;
use super::missed::Missed;
use super::record::Stored;
use super::terms::{Mandate, Template, Terms};
use crate::protocol::codec;
use crate::protocol::config::Config;
use crate::protocol::id::TaskId;
use crate::protocol::payload::{Body, IntoPayload};
use crate::protocol::task::policy::Wishes;
use crate::protocol::task::record::StoredTask;
use crate::protocol::testing::seeded;
use crate::protocol::time::Time;
use crate::protocol::trust::charter::Charter;
use crate::protocol::trust::judge::Judge;
use crate::protocol::trust::rights::NOW;
use crate::protocol::trust::said;

const START: Time = Time(1_800_000_000_000_000);
const MINUTE: Duration = Duration::from_secs(60);
const EVERY_SECOND: &str = "* * * * * *";

fn at(text: &str) -> Time {
    Time::parse(text).unwrap()
}

fn second(count: u64) -> Time {
    START + Duration::from_secs(count)
}

fn ticks(calendar: &Calendar, after: Time) -> impl Iterator<Item = Time> {
    std::iter::successors(calendar.after(after), |tick| calendar.after(*tick))
}

fn body(value: u8) -> Body {
    Body::inline(&value.into_payload().unwrap())
}

fn terms(cron: &str, subject: &str) -> Terms {
    Terms {
        cron: cron.to_owned(),
        time_zone: "UTC".to_owned(),
        subject: subject.to_owned(),
        content: Bytes::copy_from_slice(&said::content(&body(1))),
        policy: Wishes::default().settle(&Config::default()).unwrap(),
        missed: Missed::All(1000),
        grace_ms: MINUTE.into(),
        skip_overlap: false,
        since: START,
    }
}

fn template(terms: &Terms) -> Template {
    Template { mandate: Mandate { terms: codec::encode(terms), proof: None }, payload: body(1) }
}

#[test]
fn a_time_of_day_fires_once_when_the_clocks_change_and_an_interval_keeps_its_pace() {
    let (gap, repeat) = ("2027-03-28T00:10:00Z", "2027-10-30T23:50:00Z");
    for (cron, from, expected) in [
        ("30 2 * * *", gap, &["03-28T01:00", "03-29T00:30"][..]),
        ("0,30 2,3 * * *", gap, &["03-28T01:00", "03-28T01:30", "03-29T00:00"]),
        ("30 * * * *", gap, &["03-28T00:30", "03-28T01:30", "03-28T02:30"]),
        ("30 2 * * *", repeat, &["10-31T00:30", "11-01T01:30"]),
        ("30 2,14 * * *", repeat, &["10-31T00:30", "10-31T13:30"]),
        ("30 * * * *", repeat, &["10-31T00:30", "10-31T01:30", "10-31T02:30"]),
        ("@daily", gap, &["03-28T22:00", "03-29T22:00"]),
    ] {
        let calendar = Calendar::parse(cron, "europe/berlin").unwrap();
        let expected: Vec<_> =
            expected.iter().map(|time| at(&format!("2027-{time}:00Z"))).collect();
        let found: Vec<_> = ticks(&calendar, at(from)).take(expected.len()).collect();
        assert_eq!(found, expected, "{cron} after {from}");
    }
}

#[test]
fn each_policy_chooses_among_the_missed_ticks() {
    let calendar = Calendar::parse("* * * * *", "UTC").unwrap();
    let choose = |missed: Missed, grace: u64, now: u64| {
        let (fired, passed) =
            missed.choose(&calendar, Duration::from_secs(grace), START, second(now));
        let minute = |tick: Time| tick.since(START).as_secs() / 60;
        (fired.into_iter().map(minute).collect::<Vec<_>>(), passed.map(minute))
    };
    assert_eq!(choose(Missed::Latest, 150, 190), (vec![1, 2, 3], None));
    assert_eq!(choose(Missed::Latest, 5, 310), (vec![5], Some(4)));
    assert_eq!(choose(Missed::Latest, 150, 310), (vec![5], Some(4)));
    assert_eq!(choose(Missed::Skip, 5, 310), (vec![], Some(5)));
    assert_eq!(choose(Missed::Skip, 70, 310), (vec![4, 5], Some(3)));
    assert_eq!(choose(Missed::All(9), 5, 310), (vec![1, 2, 3, 4, 5], None));
    assert_eq!(choose(Missed::All(2), 10, 310), (vec![3, 4, 5], Some(2)));
    assert_eq!(choose(Missed::All(2), 5, 6_000_000_030).0, [99_999_999, 100_000_000]);
}

#[test]
fn a_new_calendar_owes_the_old_ones_ticks_and_none_of_its_own_from_before() {
    let mut stored = Stored::new(template(&terms("0 * * * * *", "old"))).unwrap();
    let (mut new, now) = (terms("30 * * * * *", "new"), second(100));
    new.since = stored.handover(&new, now);
    stored.replace(template(&new), now, false).unwrap();
    let (owed, under) = stored.owed().unwrap();
    assert_eq!((owed, &*under.mandate.open().unwrap().0.subject), (&[second(60)][..], "old"));
    stored.finish();
    assert_eq!(stored.due(), Some(second(150)));
    stored.set_paused(true, now);
    assert_eq!(stored.due(), None);
    stored.set_paused(false, second(400));
    assert_eq!(stored.due(), Some(second(450)));
}

#[test]
fn a_mandate_warrants_only_its_own_tasks() {
    let (charter, terms) = (Charter::default(), terms("0 * * * * *", "job"));
    let judge = Judge { namespace: "default", charter: &charter, now: second(60) };
    let make = |at| template(&terms).task(judge, &Config::default(), ("a", at));
    for wrong in [second(0), second(59), second(180)] {
        assert!(make(wrong).unwrap_err().to_string().contains("not a tick"));
    }
    let honest = make(second(60)).unwrap();
    let changes: [fn(&mut StoredTask); 6] = [
        |task| task.submission.payload = body(2),
        |task| task.submission.policy.attempts += 1,
        |task| task.submission.policy.deadline_ms = Duration::MAX.into(),
        |task| task.submission.brief = Some(Box::new(body(1))),
        |task| task.submission.id = format!("pay.{}", task.id().hash()).parse().unwrap(),
        |task| task.submission.tick.as_mut().unwrap().at = second(120),
    ];
    for change in changes {
        let mut task = honest.clone();
        change(&mut task);
        assert!(judge.tick(&task, NOW, NOW).is_err(), "{task:?}");
    }
}

#[test]
fn the_agenda_gives_a_schedule_out_once_and_is_bounded() {
    let (mut agenda, due) = (Agenda::default(), |revision, at| Reading { revision, due: Some(at) });
    agenda.note("a", due(1, second(5)));
    assert_eq!(agenda.take(second(4)), None);
    let key = agenda.take(second(5)).unwrap();
    agenda.note("a", due(4, second(2)));
    assert_eq!(agenda.take(second(9)), None);
    agenda.done(key, due(3, second(60)));
    assert_eq!(agenda.next_due(), Some(second(2)));
    agenda.note("a", Reading { revision: 5, due: None });
    assert_eq!(agenda.next_due(), None);
    assert!((0..SCHEDULES_MAX).all(|n| agenda.note(&n.to_string(), due(9, START))));
    assert!(!agenda.note("more", due(9, START)));
}

/// A keeper, between two of its requests.
#[derive(Clone)]
enum Firer {
    Idle,
    Read(u64, Stored),
    Submitted(u64, Stored),
}

/// One key, and the tasks that have been submitted.
struct World {
    revision: u64,
    stored: Stored,
    now: Time,
    tasks: BTreeMap<TaskId, Time>,
}

impl World {
    fn swap(&mut self, over: u64, stored: &Stored) -> bool {
        let wins = over == self.revision;
        if wins {
            (self.revision, self.stored) = (over + 1, stored.clone());
        }
        wins
    }

    fn step(&mut self, firer: Firer) -> Firer {
        match firer {
            Firer::Idle => Firer::Read(self.revision, self.stored.clone()),
            Firer::Read(revision, mut stored) => {
                let Some((owed, template)) = stored.owed() else {
                    stored.begin(self.now, false);
                    let won = self.swap(revision, &stored);
                    return if won { Firer::Read(revision + 1, stored) } else { Firer::Idle };
                };
                let terms = template.mandate.open().unwrap().0;
                assert!(owed.iter().all(|tick| *tick > terms.since));
                self.tasks.extend(owed.iter().map(|tick| (terms.task_id("a", *tick), *tick)));
                Firer::Submitted(revision, stored)
            }
            Firer::Submitted(revision, mut stored) => {
                stored.finish();
                self.swap(revision, &stored);
                Firer::Idle
            }
        }
    }
}

fn expressions() -> impl Strategy<Value = String> {
    let pick = |choices: &'static [&'static str]| prop::sample::select(choices);
    let minutes = pick(&["0", "30", "0,30", "*/20", "15-17"]);
    let hours = pick(&["*", "0", "1", "2", "3", "1-3", "*/2", "2,23"]);
    (minutes, hours, pick(&["* * *", "* * SUN", "* * 1-6", "*/2 * *"]))
        .prop_map(|(minutes, hours, days)| format!("{minutes} {hours} {days}"))
}

/// Zones, each with a day on which its clocks change: by an hour, by half of one, or at midnight.
const CHANGES: [(&str, &str); 8] = [
    ("Europe/Berlin", "2027-03-27"),
    ("Europe/Berlin", "2027-10-30"),
    ("America/New_York", "2027-03-13"),
    ("America/New_York", "2027-11-06"),
    ("Australia/Lord_Howe", "2027-04-02"),
    ("Australia/Lord_Howe", "2027-10-01"),
    ("America/Santiago", "2024-04-06"),
    ("America/Santiago", "2024-09-07"),
];

proptest! {
    #![proptest_config(seeded(300))]

    #[test]
    fn the_ticks_are_the_same_in_both_directions(
        cron in expressions(),
        (zone, day) in prop::sample::select(&CHANGES[..]),
        cut in 0..3 * 86_400_000_u64,
    ) {
        let (calendar, from) = (Calendar::parse(&cron, zone).unwrap(), at(&format!("{day}T00:00:00Z")));
        let (cut, to) = (from + Duration::from_millis(cut), from + 3 * 1440 * MINUTE);
        let forward: Vec<_> = ticks(&calendar, from).take_while(|tick| *tick <= to).collect();
        let mut back: Vec<_> = calendar.back_from(to, cut).chain(calendar.back_from(cut, from)).collect();
        back.reverse();
        prop_assert_eq!(&forward, &back);
        prop_assert!(forward.iter().all(|tick| calendar.has(*tick) && !calendar.has(*tick + MINUTE / 60)));
        let next = calendar.after(cut).filter(|tick| *tick <= to);
        prop_assert_eq!(next, forward.into_iter().find(|tick| *tick > cut));
    }

    #[test]
    fn no_expression_or_time_causes_a_panic(
        fields in prop::collection::vec(
            prop::collection::vec(prop::sample::select(
                &["*", "*", "*", "1", "5", "0", "99999", "/", "-", ",", "L", "W", "#", "?", "+", "MON", "é"][..]
            ), 1..4),
            4..8,
        ),
        time in any::<u64>(),
    ) {
        // Each field is tried alone too, since few whole expressions get past their first.
        let fields: Vec<_> = fields.iter().map(|parts| parts.concat()).collect();
        let alone = fields.iter().zip(0..6).map(|(field, place)| {
            let mut all = ["*"; 6];
            all[place] = field;
            all.join(" ")
        });
        for text in alone.chain([fields.join(" ")]) {
            if let Ok(calendar) = Calendar::parse(&text, "UTC") {
                for time in [Time(0), START, Time(time)] {
                    prop_assert!(calendar.after(time).is_none_or(|tick| tick > time));
                    prop_assert!(calendar.back_from(time, Time(0)).take(2).all(|tick| tick <= time));
                }
            }
        }
    }

    #[test]
    fn racing_keepers_crashes_and_edits_give_each_tick_one_task(
        moves in prop::collection::vec((0..10_u8, 0..3_usize), 0..120),
    ) {
        let stored = Stored::new(template(&terms(EVERY_SECOND, "first"))).unwrap();
        let mut world = World { revision: 1, stored, now: START, tasks: BTreeMap::new() };
        let mut firers = [Firer::Idle, Firer::Idle, Firer::Idle];
        for (count, (what, who)) in moves.into_iter().enumerate() {
            match what {
                0 => firers[who] = Firer::Idle,
                1 => {
                    let (mut new, mut stored) = (terms(EVERY_SECOND, &format!("s{count}")), world.stored.clone());
                    new.since = stored.handover(&new, world.now);
                    stored.replace(template(&new), world.now, false).unwrap();
                    world.swap(world.revision, &stored);
                }
                2 | 3 => world.now = world.now + Duration::from_millis(700 * (who as u64 + 1)),
                _ => firers[who] = world.step(firers[who].clone()),
            }
        }
        for firer in firers {
            (0..8).fold(firer, |firer, _| world.step(firer));
        }
        let mut fired: Vec<_> = world.tasks.into_values().collect();
        fired.sort();
        prop_assert_eq!(fired, (1..=world.now.since(START).as_secs()).map(second).collect::<Vec<_>>());
    }
}
