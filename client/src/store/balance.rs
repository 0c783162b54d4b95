//! Moves the leaders of a namespace's partitions, so that the brokers share them evenly.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::try_join_all;
use futures::{StreamExt, stream};
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::api::{Api, StreamInfo};
use super::streams;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::admin::spread::{Seat, moves};
use crate::protocol::config::Config;
use crate::protocol::layout::Namespace;
use crate::protocol::limits::REPLICAS_MAX;

const MOVES_AT_ONCE: usize = 4;
const LOOK_EVERY: Duration = Duration::from_millis(50);
/// How long an election gets before the leader is asked again.
const ELECTION: Duration = Duration::from_secs(2);
/// How long a new namespace's bucket gets to move.
pub(super) const MOVE_EMPTY: Duration = Duration::from_secs(15);
/// How long any other gets, since a replica may have to catch up.
pub(super) const MOVE_FULL: Duration = Duration::from_secs(60);

/// A partition's leader before, and after.
pub type Led = (String, String);

pub(super) async fn balance(
    api: &Api,
    namespace: &Namespace,
    config: &Config,
    patience: Duration,
) -> Result<Vec<Led>> {
    let work = (0..config.partitions as usize).map(|n| streams::work(namespace, config, n).name);
    let work: Vec<_> = work.collect();
    let look = || try_join_all(work.iter().map(|name| led(api, name)));
    let before = look().await?;
    // A broker that copies a bucket while it is written to can leave it with no leader.
    let is_movable = |info: &StreamInfo| {
        info.replicas() == 1 && !info.cluster.name.is_empty() && info.state.messages == 0
    };
    let brokers = match before.len() > 1 && before.iter().any(is_movable) {
        true => find_brokers(api, namespace).await?,
        false => BTreeSet::new(),
    };
    let (nowhere, mut seats) = (BTreeSet::new(), Vec::new());
    for info in &before {
        seats.extend(Seat::of(&info.cluster, if is_movable(info) { &brokers } else { &nowhere }));
    }
    let mut moving = Vec::new();
    for (partition, to) in moves(&seats) {
        let (name, width) =
            (&work[partition], is_movable(&before[partition]).then_some(brokers.len()));
        moving.push(relocate(api, name, to, width, patience));
    }
    // No move is cut short by another's failure, which would leave it with extra replicas.
    let moved: Vec<_> =
        stream::iter(moving).buffer_unordered(MOVES_AT_ONCE).boxed().collect().await;
    moved.into_iter().collect::<Result<()>>()?;
    let leader = |info: StreamInfo| info.cluster.leader.unwrap_or_default();
    Ok(before.into_iter().map(leader).zip(look().await?.into_iter().map(leader)).collect())
}

/// Waits until the stream is as `wanted`.
async fn until(
    api: &Api,
    name: &str,
    limit: Duration,
    wanted: impl Fn(&StreamInfo) -> bool,
) -> Result<Option<StreamInfo>> {
    let deadline = Instant::now() + limit;
    loop {
        let missing = || Error::new(ErrorKind::NamespaceMissing, format!("{name} is missing"));
        let info = api.stream_info(name).await?.ok_or_else(missing)?;
        if wanted(&info) {
            return Ok(Some(info));
        } else if Instant::now() >= deadline {
            return Ok(None);
        }
        sleep(LOOK_EVERY).await;
    }
}

async fn led(api: &Api, name: &str) -> Result<StreamInfo> {
    let has_leader =
        |info: &StreamInfo| info.cluster.leader.is_some() || info.cluster.name.is_empty();
    let leaderless = || Error::new(ErrorKind::Unavailable, format!("{name} has no leader"));
    until(api, name, api.link.timeout, has_leader).await?.ok_or_else(leaderless)
}

/// Only the system account can list the brokers. Any other sees where a stream's replicas go.
async fn find_brokers(api: &Api, namespace: &Namespace) -> Result<BTreeSet<String>> {
    let name = namespace.trial_stream();
    let delete =
        async || api.call::<IgnoredAny>(&format!("STREAM.DELETE.{name}"), &json!({})).await;
    _ = delete().await?;
    let mut replicas = REPLICAS_MAX;
    loop {
        let settings = json!({ "name": name, "num_replicas": replicas });
        match api.stream_call(&format!("STREAM.CREATE.{name}"), &settings).await? {
            Ok(info) => {
                _ = delete().await?;
                return Ok(info.cluster.brokers().map(str::to_owned).collect());
            }
            Err(_) if replicas > 2 => replicas -= 1,
            Err(refusal) => return Err(refusal.into_error("place a stream on a second broker")),
        }
    }
}

/// A stream can't be placed on a broker by name. So an empty one with one replica is given `width` of
/// them, changes its leader, and drops the others again.
async fn relocate(
    api: &Api,
    name: &str,
    to: &str,
    width: Option<usize>,
    patience: Duration,
) -> Result<()> {
    let Some(width) = width else { return hand_over(api, name, to, patience).await };
    if led(api, name).await?.state.messages > 0 {
        return Ok(());
    }
    set_replicas(api, name, width).await?;
    let handed = hand_over(api, name, to, patience).await;
    set_replicas(api, name, 1).await?;
    until(api, name, MOVE_EMPTY, |info| info.cluster.brokers().count() == 1).await?;
    handed
}

async fn set_replicas(api: &Api, name: &str, replicas: usize) -> Result<()> {
    let mut settings = led(api, name).await?.config;
    settings["num_replicas"] = replicas.into();
    let said = api.stream_call(&format!("STREAM.UPDATE.{name}"), &settings).await?;
    said.map(drop)
        .map_err(|refusal| refusal.into_error(&format!("give {name} {replicas} replica(s)")))
}

async fn hand_over(api: &Api, name: &str, to: &str, patience: Duration) -> Result<()> {
    let deadline = Instant::now() + patience;
    let leads = |info: &StreamInfo| info.cluster.leader.as_deref() == Some(to);
    let is_whole = |info: &StreamInfo| info.cluster.brokers().count() as u64 >= info.replicas();
    // It may also turn out to have no replica there, as when `init` has taken the extra ones away.
    let is_absent = |info: &StreamInfo| is_whole(info) && info.cluster.brokers().all(|it| it != to);
    let is_ready = |info: &StreamInfo| {
        leads(info) || is_absent(info) || (is_whole(info) && info.cluster.can_hand_to(to))
    };
    let mut why = "it has not caught up in time".to_owned();
    while Instant::now() < deadline
        && let Some(info) = until(api, name, deadline - Instant::now(), is_ready).await?
    {
        if leads(&info) {
            return Ok(());
        } else if is_absent(&info) {
            why = "the cluster keeps no replica there".to_owned();
            break;
        }
        let wish = json!({ "placement": { "preferred": to } });
        let said = api.call::<IgnoredAny>(&format!("STREAM.LEADER.STEPDOWN.{name}"), &wish).await?;
        why =
            said.map_or_else(|refusal| refusal.description, |_| "it lost the election".to_owned());
        until(api, name, ELECTION, leads).await?;
    }
    Err(Error::new(ErrorKind::Unavailable, format!("cannot make {to} the leader of {name}: {why}")))
}

/// For a namespace that has just been made, which works however its partitions lie.
pub(super) async fn spread_new(
    api: &Api,
    namespace: &Namespace,
    config: &Config,
    patience: Duration,
) {
    if config.partitions > 1
        && let Err(cause) = Box::pin(balance(api, namespace, config, patience)).await
    {
        let again = namespace.command("namespace balance");
        tracing::warn!("the partitions may be spread unevenly: {cause}; try {again}");
    }
}
