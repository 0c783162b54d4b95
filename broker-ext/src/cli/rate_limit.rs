//! `fencepost rate-limit`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use fencepost_client::limit::RateLimit;
use serde_json::json;

use super::optional::With;
use super::{Global, duration, output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take one turn; exit 1 if there is none in time
    Acquire {
        /// The rate limit's name: any text
        name: String,
        /// How many turns in how long, such as 10/1s or 500/h
        #[arg(long, value_name = "N/DURATION", value_parser = parse)]
        rate: Rate,
        /// How many turns may be taken at once after a quiet time [default: 1]
        #[arg(long, value_name = "N")]
        burst: Option<u32>,
        /// Wait this long for a turn [default: fail at once]
        #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
        wait: Option<Duration>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Rate {
    pub count: u32,
    pub per: Duration,
}

pub async fn run(command: Command, global: &Global) -> Result<ExitCode> {
    let Command::Acquire { name, rate, burst, wait } = command;
    let limit = global.connection.connect().await?.rate_limit(&name, rate.count, rate.per);
    limit.with(burst, RateLimit::burst).acquire(wait.unwrap_or_default()).await?;
    if global.json {
        output::print_json(&json!({ "name": name, "taken": true }))?;
    }
    Ok(ExitCode::SUCCESS)
}

/// Reads `10/1s`, or `10/s`.
fn parse(text: &str) -> Result<Rate, String> {
    let parts = text.split_once('/').and_then(|(count, per)| Some((count.parse().ok()?, per)));
    let (count, per) = parts.ok_or("write a count and a duration, such as 10/1s or 500/h")?;
    let one = if per.starts_with(char::is_alphabetic) { "1" } else { "" };
    Ok(Rate { count, per: duration::parse(&format!("{one}{per}"))? })
}

/// Reads `NAME=10/1s`. The name may itself hold `=`.
pub fn parse_named(text: &str) -> Result<(String, Rate), String> {
    let (name, rate) = text.rsplit_once('=').ok_or("write a name and a rate, such as api=10/1s")?;
    Ok((name.to_owned(), parse(rate)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_rates_and_says_what_to_write() {
        let rate = Rate { count: 10, per: Duration::from_secs(60) };
        assert_eq!([parse("10/m"), parse("10/60s")], [Ok(rate), Ok(rate)]);
        assert_eq!(parse_named("a=b/c=10/1m"), Ok(("a=b/c".to_owned(), rate)));
        for (text, advice) in [("10", "10/1s"), ("-1/s", "10/1s"), ("10/5", "needs a unit")] {
            assert!(parse(text).unwrap_err().contains(advice), "{text}");
        }
    }
}
