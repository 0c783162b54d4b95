//! Durations as people write them.

use std::time::Duration;

const DAY_SECONDS: u64 = 24 * 60 * 60;
const LONGEST: Duration = Duration::from_secs(36_500 * DAY_SECONDS);
/// Keeps a sum away from `Duration::MAX`, where `humantime` can panic.
const DIGITS_MAX: usize = 15;
const UNITS: [(u128, &str); 5] =
    [(86_400_000, "d"), (3_600_000, "h"), (60_000, "m"), (1000, "s"), (1, "ms")];

/// Reads `500ms`, `15s`, `1.5s`, `1h30m` or `14d`.
pub fn parse(text: &str) -> Result<Duration, String> {
    let out_of_range = || "it is too long or too precise; write at most 36500d".to_owned();
    if text.bytes().filter(u8::is_ascii_digit).count() > DIGITS_MAX {
        return Err(out_of_range());
    }
    if text.starts_with(|first: char| first.is_ascii_digit()) && text.parse::<f64>().is_ok() {
        return Err(format!(
            "it needs a unit; write {text}s, {text}ms, {text}m, {text}h or {text}d"
        ));
    }
    match humantime::parse_duration(text) {
        // `humantime` would read 5M as five months.
        Ok(span) if span <= LONGEST && !text.contains('M') => Ok(span),
        Ok(span) if span > LONGEST => Err(out_of_range()),
        Err(humantime::DurationError::NumberOverflow) => Err(out_of_range()),
        _ => Err("write a number and a unit, such as 500ms, 15s, 2m, 1h30m or 14d".to_owned()),
    }
}

/// Spells it to the millisecond, in a form that [`parse`] reads.
pub fn exact(span: Duration) -> String {
    let mut rest = span.as_millis();
    let mut text = String::new();
    for (size, unit) in UNITS {
        if rest >= size {
            text += &format!("{}{unit}", rest / size);
            rest %= size;
        }
    }
    if text.is_empty() { "0s".to_owned() } else { text }
}

/// Spells it in its largest unit, rounded down.
pub fn rough(span: Duration) -> String {
    let millis = span.as_millis();
    let (size, unit) = UNITS.into_iter().find(|(size, _)| millis >= *size).unwrap_or((1, "ms"));
    format!("{}{unit}", millis / size)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_units_compounds_and_fractions() {
        let cases = [("500ms", 500), ("1.5s", 1500), ("1h30m", 5_400_000), ("0.5d", 43_200_000)];
        for (text, millis) in cases.into_iter().chain([("0s", 0), ("14d", 1_209_600_000)]) {
            let span = Duration::from_millis(millis);
            assert_eq!(parse(text), Ok(span));
            assert_eq!(parse(&exact(span)), Ok(span));
        }
    }

    #[test]
    fn says_what_to_write() {
        for (advice, texts) in [
            ("needs a unit", &["30", "0", "1.5"][..]),
            ("at most 36500d", &["36501d", "999999999999999d", "18446744073709551615s1000ms"]),
            ("such as 500ms", &["", "-5s", "soon", "1h30", "5M", "5 parsecs"]),
        ] {
            for text in texts {
                assert!(parse(text).unwrap_err().contains(advice), "{text}");
            }
        }
    }
}
