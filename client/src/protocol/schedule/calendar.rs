//! The instants that a cron expression names in a time zone.

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule, Year};
use jiff::tz::{TimeZone, TimeZoneDatabase};
use jiff::{Timestamp, ZonedDateTime};

use super::horizon::{self, Bounded};
use crate::error::{Error, Result, quote};
use crate::protocol::time::Time;

const EXPRESSION_BYTES_MAX: usize = 512;
const SECOND: u64 = 1_000_000;
const FORMS: &str = "write five fields (minute, hour, day, month, weekday), six with seconds \
                     first, or one of @hourly, @daily, @weekly, @monthly and @yearly";

#[derive(Clone, Debug)]
pub struct Calendar {
    /// `None` if no date matches it.
    cron: Option<Cron>,
    zone: TimeZone,
}

impl Calendar {
    pub fn parse(expression: &str, zone: &str) -> Result<Self> {
        let cron = Some(parse_cron(expression)?).filter(horizon::has_a_date);
        Ok(Self { cron, zone: parse_zone(zone)? })
    }

    /// As the database spells it.
    pub fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    /// The first tick that is later than `time`.
    pub fn after(&self, time: Time) -> Option<Time> {
        let found = self.cron.as_ref()?.find_next_occurrence(&self.local(time)?, false).ok()?;
        instant(&found).filter(|tick| *tick > time)
    }

    /// The ticks that are later than `cursor` and no later than `now`, newest first.
    pub fn back_from(&self, now: Time, cursor: Time) -> impl Iterator<Item = Time> {
        let before = |tick: &Time| self.latest(Time(tick.0.checked_sub(1)?));
        std::iter::successors(self.latest(now), before).take_while(move |tick| *tick > cursor)
    }

    pub fn has(&self, tick: Time) -> bool {
        self.latest(tick) == Some(tick)
    }

    fn latest(&self, time: Time) -> Option<Time> {
        // Searching from the next second also finds a tick that a gap has moved to this one.
        let start = self.local(Time(time.0.checked_add(SECOND)?))?;
        instant(&self.cron.as_ref()?.find_previous_occurrence(&start, false).ok()?)
            .filter(|tick| *tick <= time)
    }

    fn local(&self, time: Time) -> Option<Bounded> {
        let stamp = Timestamp::from_second(i64::try_from(time.0 / SECOND).ok()?).ok()?;
        Some(Bounded(ZonedDateTime::new(stamp, self.zone.clone())))
    }
}

fn instant(Bounded(local): &Bounded) -> Option<Time> {
    u64::try_from(local.timestamp().as_second()).ok()?.checked_mul(SECOND).map(Time)
}

fn parse_cron(expression: &str) -> Result<Cron> {
    let refuse = |why: &str| {
        Error::invalid(format!("invalid cron expression {}: {why}", quote(expression)))
            .about("cron")
    };
    let is_nickname = expression.trim_start().starts_with('@');
    let fields = expression.split_whitespace().count();
    if expression.len() > EXPRESSION_BYTES_MAX {
        return Err(refuse(&format!("it has more than {EXPRESSION_BYTES_MAX} bytes")));
    }
    if let Some(odd) =
        expression.chars().find(|c| !c.is_ascii_graphic() && !c.is_ascii_whitespace())
    {
        return Err(refuse(&format!("it has the character {odd:?}")));
    }
    if !is_nickname && !(5..=6).contains(&fields) {
        let plural = if fields == 1 { "" } else { "s" };
        return Err(refuse(&format!("it has {fields} field{plural}; {FORMS}")));
    }
    let parser = CronParser::builder().year(Year::Disallowed);
    let parsed = parser.fixed_time_rule(FixedTimeRule::NoWildcard).build().parse(expression);
    parsed.map_err(|cause| match is_nickname {
        true => refuse(FORMS),
        false => refuse(&format!("{}{cause}", faulty_field(expression).unwrap_or_default())),
    })
}

/// Names the first field that is refused even when all the others are `*`.
fn faulty_field(expression: &str) -> Option<String> {
    const NAMES: [&str; 6] = ["second", "minute", "hour", "day", "month", "weekday"];
    let fields: Vec<_> = expression.split_whitespace().collect();
    let mut placed = fields.iter().zip(NAMES.len().checked_sub(fields.len())?..);
    let (field, place) = placed.find(|(field, place)| {
        let mut alone = ["*"; 6];
        alone[*place] = field;
        CronParser::new().parse(&alone.join(" ")).is_err()
    })?;
    Some(format!("the {} field {} is wrong. ", NAMES[place], quote(field)))
}

/// The database is the one built in, so that no process depends on its machine's files.
fn parse_zone(name: &str) -> Result<TimeZone> {
    let zone = TimeZoneDatabase::bundled().get(name).ok().filter(|zone| !zone.is_unknown());
    zone.ok_or_else(|| {
        let advice = "use an IANA name, such as Europe/Berlin, America/New_York or UTC";
        Error::invalid(format!("unknown time zone {}: {advice}", quote(name))).about("time_zone")
    })
}
