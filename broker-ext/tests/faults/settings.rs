//! What the environment asks for. `docs/evidence.md` lists the variables.

use std::env;
use std::str::FromStr;
use std::time::Duration;

pub struct Settings {
    pub seed: u64,
    pub rate: f64,
    pub local: bool,
    pub keep: bool,
    pub long: Option<Long>,
}

#[derive(Clone, Copy)]
pub struct Long {
    pub span: Duration,
    pub tasks: usize,
}

impl Settings {
    pub fn from_env() -> Self {
        let long = variable("MINUTES").map(|minutes: f64| Long {
            span: Duration::from_secs_f64(minutes * 60.0),
            tasks: variable("TASKS").unwrap_or((minutes / 30.0 * 100_000.0).ceil() as usize),
        });
        Self {
            seed: variable("SEED").unwrap_or_else(|| rand::random::<u32>().into()),
            rate: variable("RATE").unwrap_or(if long.is_some() { 64.0 } else { 16.0 }),
            local: variable::<u8>("LOCAL").is_some_and(|flag| flag != 0),
            keep: long.is_some() || variable::<u8>("KEEP").is_some_and(|flag| flag != 0),
            long,
        }
    }
}

fn variable<T: FromStr>(suffix: &str) -> Option<T> {
    let name = format!("FENCEPOST_FAULT_{suffix}");
    let text = env::var(&name).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a number, not {text:?}")))
}
