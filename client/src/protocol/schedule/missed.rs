//! Which of the ticks that are due get a task.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::calendar::Calendar;
use crate::error::{Error, Result, quote};
use crate::protocol::time::{Time, spell};

pub const GRACE_DEFAULT: Duration = Duration::from_secs(60);
const GRACE: (Duration, Duration) = (Duration::from_secs(1), Duration::from_secs(600));
const CAUGHT_UP_DEFAULT: u32 = 100;
const CAUGHT_UP_MAX: u32 = 1000;
/// All that can be missed, and a tick for each second of the longest grace.
pub const TICKS_MAX: usize = CAUGHT_UP_MAX as usize + GRACE.1.as_secs() as usize + 1;

/// What happens to the ticks that no keeper met within the schedule's grace.
///
/// As text: `latest`, `skip`, `all=N`, or `all` for `all=100`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
#[non_exhaustive]
pub enum Missed {
    /// Of all the ticks that are due, only the latest fires.
    #[default]
    Latest,
    /// They don't fire.
    Skip,
    /// They fire, oldest first. If there are more than this many (at most 1,000), the newest do.
    All(u32),
}

impl Missed {
    pub(crate) fn check(self, grace: Duration) -> Result<()> {
        if let Self::All(most) = self
            && !(1..=CAUGHT_UP_MAX).contains(&most)
        {
            let message = format!("1 to {CAUGHT_UP_MAX} missed ticks can be fired, not {most}");
            return Err(Error::invalid(message).about("missed"));
        }
        if !(GRACE.0..=GRACE.1).contains(&grace) {
            let [least, most, given] = [GRACE.0, GRACE.1, grace].map(spell);
            let message = format!("the grace must be {least} to {most}, not {given}");
            return Err(Error::invalid(message).about("grace"));
        }
        Ok(())
    }

    /// The ticks after `cursor` to fire, oldest first, and the newest of those that are passed over.
    /// The work is bounded however long ago the cursor is.
    pub(crate) fn choose(
        self,
        calendar: &Calendar,
        grace: Duration,
        cursor: Time,
        now: Time,
    ) -> (Vec<Time>, Option<Time>) {
        let mut due = calendar.back_from(now, cursor).peekable();
        let mut ticks: Vec<_> =
            std::iter::from_fn(|| due.next_if(|tick| now.since(*tick) <= grace)).collect();
        let mut passed = None;
        match self {
            Self::Latest if ticks.is_empty() => ticks.extend(due.next()),
            Self::Latest if due.peek().is_some() => passed = ticks.split_off(1).first().copied(),
            Self::Latest | Self::Skip => {}
            Self::All(most) => ticks.extend(due.by_ref().take(most as usize)),
        }
        ticks.reverse();
        (ticks, passed.or_else(|| due.next()))
    }
}

impl FromStr for Missed {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parsed = match text {
            "latest" => Some(Self::Latest),
            "skip" => Some(Self::Skip),
            "all" => Some(Self::All(CAUGHT_UP_DEFAULT)),
            _ => text.strip_prefix("all=").and_then(|most| most.parse().ok()).map(Self::All),
        };
        parsed.ok_or_else(|| {
            let advice = "write latest, skip, all or all=N";
            Error::invalid(format!("{} is no policy for missed ticks: {advice}", quote(text)))
                .about("missed")
        })
    }
}

impl fmt::Display for Missed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Latest => f.write_str("latest"),
            Self::Skip => f.write_str("skip"),
            Self::All(most) => write!(f, "all={most}"),
        }
    }
}

impl TryFrom<String> for Missed {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}

impl From<Missed> for String {
    fn from(missed: Missed) -> Self {
        missed.to_string()
    }
}
