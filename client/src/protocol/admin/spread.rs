//! Which broker should lead which partition.
//!
//! A broker picks the leader of a replicated bucket at random, and puts every bucket with one
//! replica on whichever broker has the most room. Neither spreads the work.

use std::collections::{BTreeMap, BTreeSet};

use super::health::{Finding, Level, PARTITIONS, Placement};

/// A partition's leader, and the brokers that could take over from it.
pub struct Seat<'a> {
    leader: &'a str,
    others: Vec<&'a str>,
}

impl<'a> Seat<'a> {
    /// A bucket with one replica can move to any of `brokers`. `None` if it has no leader.
    pub fn of(placement: &'a Placement, brokers: &'a BTreeSet<String>) -> Option<Self> {
        let followers = placement.replicas.iter().filter(|follower| follower.is_up());
        let others = match placement.replicas.is_empty() {
            true => brokers.iter().map(String::as_str).collect(),
            false => followers.map(|follower| follower.name.as_str()).collect(),
        };
        Some(Self { leader: placement.leader.as_deref()?, others })
    }
}

fn loads<'a>(leaders: impl Iterator<Item = &'a str>) -> BTreeMap<&'a str, usize> {
    let mut loads = BTreeMap::new();
    leaders.for_each(|leader| *loads.entry(leader).or_default() += 1);
    loads
}

/// The partitions to move, and where to, so that no further move would even the load.
pub fn moves<'a>(seats: &[Seat<'a>]) -> Vec<(usize, &'a str)> {
    let mut leaders: Vec<_> = seats.iter().map(|seat| seat.leader).collect();
    loop {
        let loads = loads(leaders.iter().copied());
        let load = |broker: &str| loads.get(broker).copied().unwrap_or(0);
        let options = seats
            .iter()
            .enumerate()
            .flat_map(|(partition, seat)| seat.others.iter().map(move |other| (partition, *other)));
        let gain =
            |(partition, to): &(usize, &str)| load(leaders[*partition]).saturating_sub(load(to));
        match options.max_by_key(gain).filter(|best| gain(best) > 1) {
            Some((partition, to)) => leaders[partition] = to,
            None => break,
        }
    }
    let moved = leaders.into_iter().enumerate();
    moved.filter(|(partition, leader)| seats[*partition].leader != *leader).collect()
}

/// `brokers` are those that are known of. `None` unless every partition has a leader.
pub fn finding(
    placements: &[&Placement],
    brokers: &BTreeSet<String>,
    fix: &str,
) -> Option<Finding> {
    let count = placements.len();
    if placements.iter().all(|placement| placement.name.is_empty()) {
        return Some(PARTITIONS.ok(format!("{count} partition(s), on a broker with no cluster")));
    }
    let seats = placements.iter().map(|placement| Seat::of(placement, brokers));
    let seats: Vec<_> = seats.collect::<Option<_>>()?;
    let loads = loads(seats.iter().map(|seat| seat.leader));
    let shares: Vec<_> =
        loads.iter().map(|(broker, load)| format!("{broker} leads {load}")).collect();
    let shares = format!("of {count} partition(s), {}", shares.join(", "));
    // The rest of a cluster can't be seen from buckets that are all on one broker.
    Some(if (count > 1 && brokers.len() == 1) || !moves(&seats).is_empty() {
        let message = format!("the brokers share the work unevenly: {shares}");
        PARTITIONS.found(Level::Warning, message, format!("Spread them with {fix}"))
    } else {
        PARTITIONS.ok(shares)
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(leaders: &[&'static str], brokers: &[&'static str]) -> Vec<&'static str> {
        let seats = leaders.iter().map(|leader| Seat { leader, others: brokers.to_vec() });
        let mut targets: Vec<_> =
            moves(&Vec::from_iter(seats)).into_iter().map(|it| it.1).collect();
        targets.sort_unstable();
        targets
    }

    #[test]
    fn no_more_is_moved_than_evens_the_load() {
        assert_eq!(plan(&["a"; 6], &["a", "b", "c"]), ["b", "b", "c", "c"]);
        assert_eq!(plan(&["a", "a", "b", "b"], &["a", "b", "c"]), ["c"]);
        assert!(plan(&["a", "a", "b", "c"], &["a", "b", "c"]).is_empty());
        assert!(plan(&["a", "a", "a"], &[]).is_empty());
    }
}
