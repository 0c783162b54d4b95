//! What a broker's figures mean for a namespace, and what to do about them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::protocol::room::Room;
use crate::protocol::time::spell;

const SKEW_MAX: Duration = Duration::from_secs(1);
/// A replica of a busy bucket is always a little behind.
const LAG_MAX: u64 = 1000;
/// A replica that has been silent for longer is taken to be down.
const SILENCE_MAX: Duration = Duration::from_secs(5);
/// Earlier brokers don't sync a file that they rewrite to drop its replaced records.
const SYNCS_COMPACTION_SINCE: (u32, u32, u32) = (2, 15, 0);

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Level {
    /// Nothing needs doing.
    Ok,
    /// The check could not run, or saw only a part.
    Unknown,
    /// It works, at a risk.
    Warning,
    /// Something does not work, or a guarantee does not hold.
    Problem,
}

/// One thing that a check found.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Finding {
    /// The check's name, such as `replicas`.
    pub check: &'static str,
    /// How much it matters.
    pub level: Level,
    /// What was seen.
    pub message: String,
    /// What to do. Every finding that is not [`Level::Ok`] has this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
}

#[derive(Clone, Copy)]
pub struct Check(pub &'static str);

pub const SERVER: Check = Check("server");
pub const SETTINGS: Check = Check("settings");
pub const REPLICAS: Check = Check("replicas");
pub const PARTITIONS: Check = Check("partitions");
pub const CAPACITY: Check = Check("capacity");
pub const CONSUMERS: Check = Check("consumers");
pub const CLOCKS: Check = Check("clocks");
pub const WORKERS: Check = Check("workers");
pub const PERMISSIONS: Check = Check("permissions");
pub const KEEPER: Check = Check("keeper");
pub const SIGNATURES: Check = Check("signatures");
pub const FSYNC: Check = Check("fsync");
pub const CHECKS: [Check; 12] = [
    SERVER,
    SETTINGS,
    REPLICAS,
    PARTITIONS,
    CAPACITY,
    CONSUMERS,
    CLOCKS,
    WORKERS,
    PERMISSIONS,
    KEEPER,
    SIGNATURES,
    FSYNC,
];

impl Check {
    pub fn ok(self, message: impl ToString) -> Finding {
        Finding { check: self.0, level: Level::Ok, message: message.to_string(), advice: None }
    }

    pub fn found(self, level: Level, message: impl ToString, advice: impl ToString) -> Finding {
        Finding { level, advice: Some(advice.to_string()), ..self.ok(message) }
    }
}

/// Where a bucket is kept, as its leader reports it.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Placement {
    /// The cluster's. Empty if the broker is in none.
    pub name: String,
    pub leader: Option<String>,
    pub replicas: Vec<Follower>,
}

#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub struct Follower {
    pub name: String,
    current: bool,
    offline: bool,
    lag: u64,
    /// Nanoseconds since it was heard from.
    active: u64,
}

impl Placement {
    pub fn brokers(&self) -> impl Iterator<Item = &str> {
        let followers = self.replicas.iter().map(|follower| follower.name.as_str());
        self.leader.as_deref().into_iter().chain(followers)
    }

    pub fn can_hand_to(&self, broker: &str) -> bool {
        let is_ready = |it: &Follower| it.name == broker && it.is_up() && it.current;
        self.leader.is_some() && self.replicas.iter().any(is_ready)
    }
}

impl Follower {
    pub fn is_up(&self) -> bool {
        !self.offline && Duration::from_nanos(self.active) <= SILENCE_MAX
    }
}

pub fn replicas(bucket: &str, wanted: u64, placement: &Placement) -> Vec<Finding> {
    let mut findings = Vec::new();
    if wanted > 1 && placement.leader.is_none() {
        let advice =
            "Start enough of its brokers for a majority, and check the routes between them";
        findings.push(REPLICAS.found(Level::Problem, format!("{bucket} has no leader"), advice));
    } else if (placement.replicas.len() as u64) + 1 < wanted {
        let message =
            format!("{bucket} has {} of its {wanted} replicas", placement.replicas.len() + 1);
        findings.push(REPLICAS.found(Level::Problem, message, "Add a broker to the cluster"));
    }
    for follower @ Follower { name, current, lag, .. } in &placement.replicas {
        if !follower.is_up() {
            let advice = format!(
                "Start {name} or mend its routes, and stop no other broker until it has caught up"
            );
            findings.push(REPLICAS.found(
                Level::Problem,
                format!("the replica of {bucket} on {name} is offline"),
                advice,
            ));
        } else if !current && *lag > LAG_MAX {
            let message = format!("the replica of {bucket} on {name} is {lag} writes behind");
            findings.push(REPLICAS.found(
                Level::Warning,
                message,
                "Stop no other broker until it has caught up",
            ));
        }
    }
    findings
}

pub fn capacity(place: &str, room: Room, remedy: &str) -> Finding {
    let message = format!("{place} {}", room.describe());
    if room.is_full() {
        CAPACITY.found(Level::Problem, format!("{message}, so new work is refused"), remedy)
    } else if room.is_tight() {
        CAPACITY.found(
            Level::Warning,
            format!("{message}; new work is refused at four fifths"),
            remedy,
        )
    } else {
        CAPACITY.ok(message)
    }
}

pub fn consumers(bucket: &str, count: u64, limit: u64, prune: &str) -> Finding {
    let message = format!("{bucket} has {count} of at most {limit} consumers");
    let advice =
        format!("Remove unused queues with {prune}, and serve many subjects through one pattern");
    match count {
        _ if count >= limit => CONSUMERS.found(Level::Problem, message, advice),
        _ if count >= limit - limit / 5 => CONSUMERS.found(Level::Warning, message, advice),
        _ => CONSUMERS.ok(message),
    }
}

pub fn fsync(broker: &str, syncs_always: bool, release: (u32, u32, u32)) -> Finding {
    let (gap, advice) = if !syncs_always {
        let advice =
            "Set `jetstream { sync_interval: always }` in its configuration, and restart it";
        ("every write", advice)
    } else if release < SYNCS_COMPACTION_SINCE {
        ("the files that it compacts", "Upgrade it to nats-server 2.15 or newer")
    } else {
        return FSYNC.ok(format!("{broker} syncs every write"));
    };
    let message =
        format!("{broker} does not sync {gap}, so a power failure can lose acknowledged writes");
    FSYNC.found(Level::Warning, message, advice)
}

/// The least and the most by which a broker's clock can be ahead of this process's own count of
/// time, in microseconds: its reply was made at some moment of the round trip.
#[derive(Clone, Copy)]
pub struct Offset {
    pub least: i64,
    pub most: i64,
}

pub fn clocks(seen: &BTreeMap<String, Offset>, unseen: &[&str]) -> Finding {
    let ahead = seen.iter().max_by_key(|(_, offset)| offset.least);
    let behind = seen.iter().min_by_key(|(_, offset)| offset.most);
    if let Some(((fast, ahead), (slow, behind))) = ahead.zip(behind) {
        let skew = Duration::from_millis((ahead.least - behind.most).max(0) as u64 / 1000);
        if skew > SKEW_MAX {
            let message =
                format!("the clock of {fast} is at least {} ahead of {slow}'s", spell(skew));
            return CLOCKS.found(
                Level::Problem,
                message,
                "Synchronise the brokers' clocks, with NTP or chrony",
            );
        }
    }
    match seen.len() {
        _ if !unseen.is_empty() => CLOCKS.found(
            Level::Unknown,
            format!("no skew among the {} seen, but these did not tell their time: {}", seen.len(), unseen.join(", ")),
            "Only a bucket's leader tells it to this account; give the system account's credentials",
        ),
        1 => CLOCKS.ok("one broker, so one clock"),
        count => CLOCKS.ok(format!("no two of the {count} brokers' clocks are seen to differ by over {}", spell(SKEW_MAX))),
    }
}

#[cfg(test)]
mod tests {
    use super::{Level, Offset, clocks, fsync};

    #[test]
    fn only_a_recent_broker_that_always_syncs_is_safe_from_a_power_cut() {
        assert_eq!(fsync("n1", true, (2, 15, 0)).level, Level::Ok);
        assert!(fsync("n1", true, (2, 14, 9)).advice.unwrap().contains("Upgrade"));
        assert!(fsync("n1", false, (2, 15, 0)).advice.unwrap().contains("sync_interval"));
    }

    #[test]
    fn only_a_skew_that_no_round_trip_explains_is_a_problem() {
        let level = |least, unseen: &[&str]| {
            let (a, b) = (Offset { least: 0, most: 900_000 }, Offset { least, most: least + 10 });
            clocks(&[("a".to_owned(), a), ("b".to_owned(), b)].into(), unseen).level
        };
        assert_eq!(level(1_800_000, &[]), Level::Ok);
        assert_eq!(level(1_800_000, &["c"]), Level::Unknown);
        assert_eq!(level(2_000_000, &["c"]), Level::Problem);
        assert_eq!(level(-1_100_000, &[]), Level::Problem);
    }
}
