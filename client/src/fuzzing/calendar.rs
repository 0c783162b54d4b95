//! A cron expression, a time zone and a time in microseconds, each on a line.

use super::Target;
use super::fixtures::NOW;
use super::parts::first_line;
use crate::protocol::schedule::calendar::Calendar;
use crate::protocol::time::Time;

pub static TARGET: Target = Target::new(run, seeds);

fn run(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let (cron, rest) = first_line(text);
    let (zone, time) = first_line(rest);
    let Ok(calendar) = Calendar::parse(cron, zone) else { return };
    let time = time.parse().map_or(NOW, Time);

    let tidy = cron.split_whitespace().collect::<Vec<_>>().join(" ");
    let stored = Calendar::parse(&tidy, calendar.zone_name()).expect("the stored form can be read");
    let next = calendar.after(time);
    if let Some(next) = next {
        assert_eq!(stored.after(time), Some(next));
        // A keeper sleeps until the next tick, and then looks back for the ticks that are due.
        assert_eq!(Vec::from_iter(calendar.back_from(next, time)), [next]);
    }
    if let Some(last) = calendar.back_from(time, Time(0)).next() {
        assert!(last <= time && calendar.has(last));
        assert_eq!(calendar.after(last), next);
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let (gap, repeat) = (1_806_195_000_000_000_u64, 1_824_943_800_000_000);
    let seeds = [
        ("30 2 * * *", "Europe/Berlin", gap),
        ("*/15 1-3 * * *", "europe/berlin", repeat),
        ("0,30 2,3 * * SUN", "America/New_York", gap),
        ("10 0 0 L JAN-JUN ?", "Australia/Lord_Howe", NOW.0),
        ("0 0 15W * *", "Pacific/Apia", 1_325_200_000_000_000),
        ("0 12 1-7 * +5#2", "Asia/Kathmandu", NOW.0),
        ("0 0 29 2 5L", "America/Sao_Paulo", 0),
        ("*/30 2 25-31 3 +SUN", "Europe/Berlin", NOW.0),
        ("@weekly", "UTC", NOW.0),
    ];
    seeds.map(|(cron, zone, time)| format!("{cron}\n{zone}\n{time}").into_bytes()).into()
}
