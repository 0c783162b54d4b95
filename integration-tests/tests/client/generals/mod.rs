//! The two generals: a sender and a receiver who must agree over a link that loses messages.

mod fencepost;
mod plain;

/// Each loss, with the numbers of rounds that it is tried with.
const CASES: [(f64, &[u32]); 2] = [(0.3, &[3]), (0.5, &[3, 10])];

/// `usual`, times `FENCEPOST_TEST_GENERALS` if that is set.
fn trials(usual: usize) -> usize {
    let given = std::env::var("FENCEPOST_TEST_GENERALS");
    usual * given.map_or(1, |times| times.parse().expect("FENCEPOST_TEST_GENERALS to be a number"))
}

/// Asserts that `count` of `total` is within four standard deviations of the expected share.
#[track_caller]
fn assert_share(what: &str, count: u64, total: u64, expected: f64) {
    let deviation = (expected * (1.0 - expected) / total as f64).sqrt();
    let is_near = (count as f64 / total as f64 - expected).abs() <= 4.0 * deviation;
    assert!(is_near, "{what}: {count} of {total}, but expected a share of {expected:.4}");
}

fn percent(count: usize, total: usize) -> String {
    format!("{:.1}%", 100.0 * count as f64 / total as f64)
}
