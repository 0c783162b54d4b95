//! The checks of a namespace's buckets: settings, replicas, leaders, capacity and consumers.

use super::unreadable;
use crate::error::Result;
use crate::protocol::admin::health::{
    self, CAPACITY, CONSUMERS, Finding, Level, PARTITIONS, REPLICAS, SETTINGS,
};
use crate::protocol::admin::spread;
use crate::protocol::config::Config;
use crate::protocol::layout::Namespace;
use crate::protocol::room::{Room, size};
use crate::store::{Account, Examined, limit};

/// A broker does not change these on a stream that exists.
const FOR_GOOD: [&str; 3] = ["storage ", "sealed ", "allow_msg_ttl "];

pub fn settings(namespace: &Namespace, examined: &[Examined]) -> Vec<Finding> {
    let init = namespace.init_command();
    let faults = examined.iter().filter_map(|Examined { bucket, found, .. }| {
        let (message, advice) = match found {
            Err(cause) => return Some(unreadable(bucket, cause)),
            Ok(None) => (
                format!("{bucket} is missing"),
                format!("Restore a backup, or make it again, empty, with {init}"),
            ),
            Ok(Some(found)) if found.drift.is_empty() => return None,
            Ok(Some(found)) => {
                let is_for_good =
                    |drift: &String| FOR_GOOD.iter().any(|setting| drift.starts_with(setting));
                let advice = match found.drift.iter().any(is_for_good) {
                    true => {
                        "The broker cannot change that back: move to a new namespace".to_owned()
                    }
                    false => format!("Repair it with {init}"),
                };
                (format!("{bucket} has wrong settings: {}", found.drift.join(", ")), advice)
            }
        };
        Some(SETTINGS.found(Level::Problem, message, advice))
    });
    let mut findings: Vec<_> = faults.collect();
    if findings.is_empty() {
        findings.push(SETTINGS.ok(format!("all {} buckets are as they must be", examined.len())));
    }
    findings
}

pub fn replicas(namespace: &Namespace, config: &Config, examined: &[Examined]) -> Vec<Finding> {
    let faults = examined.iter().filter_map(|stream| {
        let info = &stream.found()?.info;
        Some(health::replicas(&stream.bucket, info.replicas(), &info.cluster))
    });
    let (mut findings, count): (Vec<_>, _) = (faults.flatten().collect(), config.replicas);
    let is_kept = |stream: &Examined| {
        stream.found().is_some_and(|found| found.info.replicas() >= count.into())
    };
    if count < 3 {
        let advice = format!(
            "In production run three brokers, and {}",
            namespace.command("init --replicas 3")
        );
        let message =
            format!("with {count} replica(s), the namespace does not survive the loss of a broker");
        findings.push(REPLICAS.found(Level::Warning, message, advice));
    } else if findings.is_empty() && examined.iter().all(is_kept) {
        findings
            .push(REPLICAS.ok(format!("every bucket has a leader and {count} healthy replicas")));
    }
    findings
}

pub fn partitions(namespace: &Namespace, examined: &[Examined]) -> Finding {
    let placements = examined.iter().map(|stream| Some(&stream.found()?.info.cluster));
    let brokers = placements.clone().flatten().flat_map(|placement| placement.brokers());
    let brokers = brokers.map(str::to_owned).collect();
    let work = placements.zip(examined).filter(|(_, stream)| stream.holds_tasks);
    let work: Option<Vec<_>> = work.map(|(placement, _)| placement).collect();
    let mut fix = namespace.command("namespace balance");
    if work.iter().flatten().any(|placement| placement.replicas.is_empty()) {
        fix.push_str(
            ", or, if they have one replica and hold records, with a backup and a restore",
        );
    }
    work.and_then(|work| spread::finding(&work, &brokers, &fix)).unwrap_or_else(|| {
        let advice = "Mend the problems that were found, and run this again";
        PARTITIONS.found(Level::Unknown, "a partition is missing or has no leader", advice)
    })
}

pub fn capacity(
    namespace: &Namespace,
    config: &Config,
    examined: &[Examined],
    account: &Result<Account>,
) -> Vec<Finding> {
    let resize = namespace.command("init --max-bytes SIZE");
    let (mut rooms, mut unlimited, mut owed) = (Vec::new(), Vec::new(), 0);
    for stream in examined.iter().filter(|stream| stream.expires) {
        let Some(found) = stream.found() else { continue };
        owed += found.info.room(0, found.settled).owed;
        match found.info.max_bytes() {
            Some(limit) => rooms.push((&stream.bucket, found.info.room(limit, found.settled))),
            None => unlimited.push(found.info.state.bytes),
        }
    }
    rooms.sort_by_key(|(_, room)| room.free());
    let remedy = format!("Raise the limit with {resize}, or shorten the retention");
    let judged = rooms.into_iter().map(|(bucket, room)| health::capacity(bucket, room, &remedy));
    // The fullest stands for all that are well.
    let judged =
        judged.enumerate().filter(|(place, found)| *place == 0 || found.level != Level::Ok);
    let mut findings: Vec<_> = judged.map(|(_, found)| found).collect();
    match account.as_ref().map(|account| account.room(config.replicas.into())) {
        Ok(Some(room)) => {
            findings.push(health::capacity(
                "the account",
                Room { owed, ..room },
                "Raise the account's `max_file`, or shorten the retention",
            ));
        }
        Ok(None) if unlimited.is_empty() => {}
        Ok(None) => {
            let (count, stored) = (unlimited.len(), size(unlimited.iter().sum()));
            let message = format!(
                "{count} bucket(s) hold {stored} with no size limit, so a full broker would refuse results too"
            );
            findings.push(CAPACITY.found(
                Level::Warning,
                message,
                format!("Set one with {resize}"),
            ));
        }
        Err(cause) => {
            let message = format!("the account's limits cannot be seen: {cause}");
            findings.push(CAPACITY.found(
                Level::Unknown,
                message,
                "Let this user publish to $JS.API.INFO",
            ));
        }
    }
    findings
}

/// For the work bucket that has the most.
pub fn consumers(
    namespace: &Namespace,
    examined: &[Examined],
    account: &Result<Account>,
    default: Option<u64>,
) -> Option<Finding> {
    let work = examined.iter().filter(|stream| stream.holds_tasks);
    let work = work.filter_map(|stream| Some((&stream.bucket, &stream.found()?.info)));
    let (bucket, info) = work.max_by_key(|(_, info)| info.state.consumer_count)?;
    let own = info.config["max_consumers"].as_i64().and_then(limit);
    let accounts = account.as_ref().ok().and_then(|account| account.max_consumers(info.replicas()));
    let count = info.state.consumer_count;
    Some(match own.into_iter().chain(accounts).min().or(default) {
        Some(limit) => health::consumers(bucket, count, limit, &namespace.command("queue prune")),
        None => {
            CONSUMERS.ok(format!("{bucket} has {count} consumers, and no limit that can be seen"))
        }
    })
}
