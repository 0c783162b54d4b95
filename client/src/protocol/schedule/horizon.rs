//! Bounds on the search for a tick. The cron library would search until the year 5000, a day or
//! even a second at a time.

use std::cmp::Ordering;

use croner::errors::CronError;
use croner::time::days_in_month;
use croner::{CivilDateTime, Cron, CronDateTime, Resolution, Weekday};
use jiff::ZonedDateTime;

/// The rarest date is 29 February on one weekday, which can be this long in coming.
const YEARS_MAX: u32 = 40;

/// Whether any day of any year matches. If none does, the search never consults a [`Bounded`].
pub fn has_a_date(Cron { pattern }: &Cron) -> bool {
    let has_day = |year, month, day| {
        let mut weekdays = (0..7).map(Weekday::from_days_from_sunday);
        weekdays.any(|weekday| pattern.day_match(year, month, day, weekday).unwrap_or(false))
    };
    let (leap, common) = (2000, 2001);
    (1..=12).filter(|month| pattern.month_match(*month).unwrap_or(false)).any(|month| {
        let has = |year| (1..=days_in_month(year, month)).any(|day| has_day(year, month, day));
        has(leap) || has(common)
    })
}

/// A time from which a search gives up after [`YEARS_MAX`]. That ends the search for times that
/// never come, because the clocks skip them each year.
#[derive(Clone)]
pub struct Bounded(pub ZonedDateTime);

impl CronDateTime for Bounded {
    fn to_civil(&self) -> CivilDateTime {
        self.0.to_civil()
    }

    fn civil_weekday(&self) -> Weekday {
        self.0.civil_weekday()
    }

    fn resolve_civil(&self, civil: CivilDateTime) -> Result<Resolution<Self>, CronError> {
        if civil.year().abs_diff(self.0.year().into()) > YEARS_MAX {
            return Err(CronError::TimeSearchLimitExceeded);
        }
        Ok(match self.0.resolve_civil(civil)? {
            Resolution::Single(time) => Resolution::Single(Self(time)),
            Resolution::Ambiguous(first, last) => Resolution::Ambiguous(Self(first), Self(last)),
            Resolution::Gap => Resolution::Gap,
        })
    }

    fn checked_add_seconds(&self, seconds: i64) -> Option<Self> {
        self.0.checked_add_seconds(seconds).map(Self)
    }

    fn cmp_instant(&self, other: &Self) -> Ordering {
        self.0.cmp_instant(&other.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::schedule::calendar::Calendar;
    use crate::protocol::time::Time;

    fn at(day: &str) -> Time {
        Time::parse(&format!("{day}T00:00:00Z")).unwrap()
    }

    #[test]
    fn an_expression_with_no_date_is_known_without_a_search() {
        let has = |expression: &str| has_a_date(&expression.parse().unwrap());
        for never in ["0 0 30 2 *", "0 12 1-7 * +5#2", "0 0 31 4,6 *", "0 0 15W * +SUN"] {
            assert!(!has(never), "{never}");
        }
        for rare in ["0 0 29 2 +MON", "0 0 22 2 +5L", "0 0 30 2 MON", "0 0 L 12 +SUN"] {
            assert!(has(rare), "{rare}");
        }
    }

    #[test]
    fn the_rarest_date_is_found_in_both_directions() {
        let calendar = Calendar::parse("0 0 29 2 +MON", "UTC").unwrap();
        let (last, next) = (at("2072-02-29"), at("2112-02-29"));
        assert_eq!(calendar.after(last), Some(next));
        assert_eq!(calendar.back_from(next, Time(0)).nth(1), Some(last));
    }

    #[test]
    fn the_search_for_an_hour_that_the_clocks_skip_each_year_ends() {
        // Berlin last had this hour in 1980.
        let calendar = Calendar::parse("*/30 2 25-31 3 +SUN", "Europe/Berlin").unwrap();
        let latest = |day| calendar.back_from(at(day), Time(0)).next();
        assert!(latest("2020-01-01").is_some());
        assert_eq!((latest("2027-01-01"), calendar.after(at("2027-01-01"))), (None, None));
    }
}
