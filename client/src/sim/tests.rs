//! Runs the seeds.

use std::collections::BTreeMap;
use std::ops::Range;
use std::panic::catch_unwind;

use super::machine::Protection;
use super::oracle::Tally;
use super::world::simulate;

const QUICK: Range<u64> = 0..80;
/// These bring faults together as only one seed in thousands does.
const RARE: [u64; 13] =
    [3357, 4777, 5017, 5108, 9747, 9957, 10409, 16850, 22204, 26269, 31413, 53865, 60409];

/// `FENCEPOST_SIM_SEEDS` is one seed, which is then traced, or a range such as `0..1000`.
fn chosen() -> Option<Range<u64>> {
    let text = std::env::var("FENCEPOST_SIM_SEEDS").ok()?;
    let number = |text: &str| text.parse::<u64>().expect("FENCEPOST_SIM_SEEDS: N, or FROM..TO");
    Some(match text.split_once("..") {
        Some((from, to)) => number(from)..number(to),
        None => number(&text)..number(&text) + 1,
    })
}

fn run(seed: u64, lacking: Option<Protection>, is_traced: bool) -> Result<Tally, String> {
    catch_unwind(|| simulate(seed, lacking, is_traced)).unwrap_or_else(|_| Err("a panic".into()))
}

#[test]
fn no_seed_breaks_a_promise() {
    let seeds = chosen().unwrap_or(QUICK);
    let (mut counts, mut failed) = (BTreeMap::<_, u64>::new(), Vec::new());
    for seed in seeds.clone().chain(RARE.into_iter().filter(|_| seeds == QUICK)) {
        match run(seed, None, seeds.end - seeds.start == 1) {
            Ok(tally) => {
                tally.counts.into_iter().for_each(|(what, n)| *counts.entry(what).or_default() += n)
            }
            Err(violation) => {
                println!("seed {seed}: {violation}");
                failed.push(seed);
            }
        }
    }
    println!("{counts:#?}");
    assert!(failed.is_empty(), "replay each with FENCEPOST_SIM_SEEDS: {failed:?}");
    if seeds == QUICK {
        let wanted = "crashes, freezes, disconnections, leader changes, restores, messages lost, \
            requests to an ex-leader, duplicates joined, takeovers, retries, expiries, \
            batches, tasks made over leftovers, steps replayed, joins, charges, compensations, fenced writes";
        let missing: Vec<_> =
            wanted.split(", ").filter(|what| !counts.contains_key(what)).collect();
        assert!(missing.is_empty(), "no seed had {missing:?}");
    }
}

#[test]
fn a_seed_replays_exactly() {
    if !cfg!(tokio_unstable) {
        use std::io::Write;
        assert!(std::env::var_os("CI").is_none(), "CI must build with `--cfg tokio_unstable`");
        let why = "RUSTFLAGS has replaced `--cfg tokio_unstable`";
        _ = writeln!(std::io::stderr(), "\nLEFT OUT: replaying a seed, since {why}");
        return;
    }
    for seed in chosen().unwrap_or(0..12) {
        // Another thread has other keys for its hash maps.
        let elsewhere = std::thread::spawn(move || run(seed, None, false)).join().unwrap();
        assert_eq!(run(seed, None, false), elsewhere, "seed {seed}");
    }
}

/// Some seed must fail without the protection, for the reason given, and pass with it. The search
/// begins at `first`.
fn caught(lacking: Protection, first: u64, reason: &str) {
    let fails = |seed| run(seed, Some(lacking), false).err().filter(|it| it.contains(reason));
    let found = (first..1000).find_map(|seed| Some((seed, fails(seed)?)));
    let (seed, violation) = found.unwrap_or_else(|| panic!("no seed misses {lacking:?}"));
    println!("without {lacking:?}, seed {seed}: {violation}");
    run(seed, None, false).unwrap();
}

#[test]
fn a_missing_fence_check_is_caught() {
    caught(Protection::FenceCheck, 115, "P4");
    caught(Protection::FencedWrite, 0, "P4");
}

#[test]
fn an_ack_before_the_store_is_caught() {
    caught(Protection::AckAfterStore, 0, "acked before its end");
}

#[test]
fn a_missing_nonce_comparison_is_caught() {
    caught(Protection::OwnNonce, 15, "lost a lease with no fault");
    caught(Protection::OtherNonce, 1, "a fence not its own");
}

#[test]
fn a_missing_incarnation_check_is_caught() {
    caught(Protection::IncarnationCheck, 3, "was seen as");
}

#[test]
fn follow_ups_that_nobody_replays_are_caught() {
    caught(Protection::FollowUpReplay, 1, "acked before its end and its follow-ups");
}
