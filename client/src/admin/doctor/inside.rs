//! The checks that look at a namespace as its clients do: rights, workers, the keeper and signatures.

use std::time::Duration;

use super::unreadable;
use crate::client::{Client, ClientBuilder};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::admin::health::{
    Check, Finding, KEEPER, Level, PERMISSIONS, SETTINGS, SIGNATURES, WORKERS,
};
use crate::protocol::layout::KEEPER_KEY;
use crate::protocol::lease::LeaseRecord;
use crate::store::Cell;

const WALK_MAX: Duration = Duration::from_secs(60);
const SUBJECTS_SHOWN: usize = 20;

pub fn permissions(rights: Vec<(String, Result<()>)>) -> Vec<Finding> {
    let (mut findings, mut granted) = (Vec::new(), Vec::new());
    for (right, tried) in rights {
        match tried {
            Err(cause) if cause.kind() == ErrorKind::Unauthorized => {
                let advice = "If its role needs that, grant it in the broker's configuration";
                findings.push(PERMISSIONS.found(
                    Level::Warning,
                    format!("this user may not {right}: {cause}"),
                    advice,
                ));
            }
            Err(cause) if cause.kind() == ErrorKind::Unavailable => {
                findings.push(failed(
                    PERMISSIONS,
                    &format!("whether this user may {right}"),
                    &cause,
                ));
            }
            // Any refusal by JetStream shows that the request reached it.
            _ => granted.push(right),
        }
    }
    if !granted.is_empty() {
        findings.insert(0, PERMISSIONS.ok(format!("this user may {}", granted.join(", "))));
    }
    findings
}

fn failed(check: Check, what: &str, cause: &Error) -> Finding {
    let advice = "Run this again as an operator, once the brokers answer";
    check.found(Level::Unknown, format!("cannot tell {what}: {cause}"), advice)
}

pub async fn examine(builder: ClientBuilder, known: &[Finding]) -> Vec<Finding> {
    let is_pinned = builder.is_pinned();
    let client = match builder.connect().await {
        Ok(client) => client,
        Err(cause) if cause.kind() == ErrorKind::Untrusted => {
            let advice = "Check the pinned key with the administrator; if it is right, someone has tampered with the namespace";
            return vec![SIGNATURES.found(Level::Problem, cause, advice)];
        }
        Err(cause) => {
            let finding = unreadable("the namespace", &cause);
            let is_known = |it: &Finding| (it.check, it.level) == (finding.check, finding.level);
            return if known.iter().any(is_known) { Vec::new() } else { vec![finding] };
        }
    };
    let (queues, workers, keeper) =
        futures::join!(queues(&client), workers(&client), keeper(&client));
    let mut findings = signatures(&client, is_pinned);
    findings.extend(
        queues.unwrap_or_else(|cause| vec![failed(SETTINGS, "the queues' settings", &cause)]),
    );
    findings.extend(
        workers.unwrap_or_else(|cause| vec![failed(WORKERS, "which subjects are served", &cause)]),
    );
    findings
        .push(keeper.unwrap_or_else(|cause| failed(KEEPER, "whether a keeper is active", &cause)));
    findings
}

async fn queues(client: &Client) -> Result<Vec<Finding>> {
    let drifted = client.store.consumers().await?.into_iter().filter_map(|(name, consumer)| {
        let message = format!("the queue {name} has a wrong setting: {}", consumer.drift?);
        let remove = client.store.namespace.command(&format!("queue remove {name}"));
        Some(SETTINGS.found(
            Level::Problem,
            message,
            format!("Remove it with {remove}, which loses no task"),
        ))
    });
    Ok(drifted.collect())
}

async fn workers(client: &Client) -> Result<Vec<Finding>> {
    let Ok(status) = tokio::time::timeout(WALK_MAX, client.status()).await else {
        return Err(Error::new(ErrorKind::Timeout, "there are too many tasks to walk in a minute"));
    };
    let status = status?;
    let (is_whole, unserved) = (
        !status.truncated,
        status.alarms.into_iter().map(|alarm| {
            let level = if alarm.kind == "no_worker" { Level::Problem } else { Level::Warning };
            WORKERS.found(
                level,
                alarm.message.trim_end_matches('.'),
                alarm.advice.trim_end_matches('.'),
            )
        }),
    );
    let (count, mut findings) = (unserved.len(), Vec::from_iter(unserved.take(SUBJECTS_SHOWN)));
    if count > SUBJECTS_SHOWN || !is_whole {
        let advice = "See the rest with `fencepost status`";
        findings.push(WORKERS.found(Level::Unknown, "more is stuck than is shown here", advice));
    } else if count == 0 {
        findings.push(WORKERS.ok("every subject with queued tasks has a worker"));
    }
    Ok(findings)
}

async fn keeper(client: &Client) -> Result<Finding> {
    let store = &client.store;
    let lease = Cell::lasting(store, KEEPER_KEY.to_owned()).read::<LeaseRecord>().await?.record;
    Ok(match lease.live(store.now()).next() {
        Some(grant) => KEEPER.ok(format!("{} is the active keeper", grant.holder)),
        None => KEEPER.found(
            Level::Warning,
            "no keeper is active, so deadlines and sagas wait for a worker or a waiter to notice them",
            format!("Run a sidecar, or {}", store.namespace.command("keeper")),
        ),
    })
}

fn signatures(client: &Client, is_pinned: bool) -> Vec<Finding> {
    let trust = client.trust();
    let Some(administrator) = trust.administrator else {
        return vec![
            SIGNATURES
                .ok("signatures are not required, so all who may write to the buckets are trusted"),
        ];
    };
    let mut findings = vec![match is_pinned {
        true => SIGNATURES.ok(format!("signatures are required, and the administrator {administrator} is pinned")),
        false => SIGNATURES.found(
            Level::Warning,
            format!("signatures are required, but this client would accept any administrator; it is now {administrator}"),
            "Confirm that key with its owner, and give it to every client as FENCEPOST_ADMINISTRATOR",
        ),
    }];
    match (trust.key, trust.agent) {
        (_, Some(_)) => {}
        (None, None) => findings.push(SIGNATURES.found(
            Level::Warning,
            "this client has no identity, so it can only read",
            "To write, pass --identity FILE",
        )),
        (Some(key), None) => findings.push(SIGNATURES.found(
            Level::Problem,
            format!("this client's key {key} is not registered, or no longer counts"),
            "Have the administrator register it with `fencepost agent register NAME KEY`",
        )),
    }
    findings
}
