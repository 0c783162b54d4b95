//! Memory does not grow with the tasks done or the faults survived.

use super::Violation;
use crate::memory::Series;

/// What an allocator may keep after a burst that is larger than any before it.
const ALLOWANCE_KIB: u64 = 2048;
const ALLOWANCE_PERCENT: u64 = 10;

/// The median of each quarter of the samples.
pub fn quarters(samples: &[u64]) -> [u64; 4] {
    std::array::from_fn(|index| {
        let mut quarter =
            samples[samples.len() * index / 4..samples.len() * (index + 1) / 4].to_vec();
        quarter.sort_unstable();
        *quarter.get(quarter.len() / 2).expect("the run is long enough to be sampled")
    })
}

/// Compares the last quarter with the second. The first is left for pools and caches to fill.
pub fn flat(all: &[Series]) -> Vec<Violation> {
    let judge = |series: &Series| {
        let [_, early, _, late] = quarters(&series.own);
        let allowance = ALLOWANCE_KIB.max(early * ALLOWANCE_PERCENT / 100);
        (late > early + allowance)
            .then(|| format!("{} grew from {early} to {late} KiB", series.name))
    };
    all.iter().filter_map(judge).collect()
}

mod tests {
    use super::*;
    use crate::check::sketch::{finds, passes};

    #[test]
    fn a_leak_is_found_and_a_warm_up_or_a_burst_is_not() {
        let check = |kib: fn(u64) -> u64| {
            let own = Vec::from_iter((0..900).map(kib));
            flat(&[Series { name: "sidecar".into(), resident: own.clone(), own }])
        };
        passes(check(|sample| 10_000 + sample.min(200) * 50));
        passes(check(|sample| if sample % 100 > 90 { 90_000 } else { 10_000 }));
        finds(check(|sample| 10_000 + sample * 6), "sidecar grew");
    }
}
