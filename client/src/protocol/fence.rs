//! What every guard of an outside resource decides about a fence.

use crate::error::{Error, Result, quote};

/// The most that a SQL `BIGINT` holds.
pub const FENCE_MAX: u64 = i64::MAX as u64;

/// Whether a resource that has seen `newest` lets `fence` in.
pub fn passes(fence: u64, newest: u64) -> bool {
    fence >= newest
}

/// The fence as a SQL `BIGINT`.
pub fn signed(fence: u64) -> Result<i64> {
    i64::try_from(fence).map_err(|_| malformed(&fence.to_string()))
}

/// Reads decimal digits, and nothing else.
pub fn parse(text: &str) -> Result<u64> {
    let digits = text.bytes().all(|byte| byte.is_ascii_digit());
    text.parse().ok().filter(|&fence| digits && fence <= FENCE_MAX).ok_or_else(|| malformed(text))
}

fn malformed(text: &str) -> Error {
    let text = quote(text);
    Error::invalid(format!("the fence {text} is not a whole number from 0 to {FENCE_MAX}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_fence_is_decimal_digits_that_fit_a_bigint() {
        assert_eq!(parse("0"), Ok(0));
        assert_eq!(parse("9223372036854775807"), Ok(FENCE_MAX));
        for text in ["", "+1", "-1", " 1", "1.0", "1e3", "0x1", "٣", "9223372036854775808"] {
            assert!(parse(text).is_err(), "{text}");
        }
        assert!(signed(FENCE_MAX + 1).is_err());
    }
}
