//! The checks of the brokers themselves: versions, clocks, storage and fsync.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Instant;

use crate::client::ClientBuilder;
use crate::error::Result;
use crate::protocol::admin::health::{self, CAPACITY, Check, FSYNC, Finding, Level, SERVER};
use crate::store::{Broker, Examined, Server, Target, limit, release};

/// What nats-server allows a stream since 2.15, unless it is configured otherwise.
const CONSUMERS_DEFAULT: u64 = 1000;
const GIVE_CREDENTIALS: &str = "Give the system account's credentials (--system-creds, or --system-user and NATS_SYSTEM_PASSWORD)";

/// What the system account sees, if its credentials were given.
pub struct System {
    /// The brokers that keep the namespace.
    names: Vec<String>,
    servers: Option<Result<Vec<Server>>>,
}

impl System {
    pub async fn ask(
        system: Option<ClientBuilder>,
        broker: &Broker,
        examined: &[Examined],
        origin: Instant,
    ) -> Self {
        let mut names = BTreeSet::new();
        for placement in
            examined.iter().filter_map(Examined::found).map(|found| &found.info.cluster)
        {
            names.insert(placement.leader.clone().unwrap_or_else(|| broker.server().0));
            names.extend(placement.replicas.iter().map(|follower| follower.name.clone()));
        }
        if names.is_empty() {
            names.insert(broker.server().0);
        }
        let names = Vec::from_iter(names);
        let ask = async |system: ClientBuilder| {
            let target = Target { domain: None, ..system.target()? };
            Broker::reach(target).await?.servers(&names, origin).await
        };
        let servers = match system {
            Some(system) => Some(ask(system).await),
            None => None,
        };
        Self { names, servers }
    }

    fn servers(&self) -> impl Iterator<Item = &Server> {
        self.servers.iter().flatten().flatten().filter(|server| self.names.contains(&server.name))
    }

    /// The brokers' limit for a stream that has none of its own.
    pub fn max_consumers(&self, broker: &Broker) -> Option<u64> {
        match self.servers().find_map(|server| server.max_consumers) {
            Some(configured) => limit(configured),
            None => (broker.release() >= (2, 15, 0)).then_some(CONSUMERS_DEFAULT),
        }
    }

    pub fn findings(&self, broker: &Broker, examined: &[Examined]) -> Vec<Finding> {
        let (name, version) = broker.server();
        let mut findings = vec![match self.servers().find(|server| server.version != version) {
            Some(other) => SERVER.found(
                Level::Warning,
                format!(
                    "{name} runs nats-server {version}, but {} runs {}",
                    other.name, other.version
                ),
                "Finish the upgrade, one broker at a time",
            ),
            None => SERVER.ok(format!("nats-server {version}")),
        }];

        let leaders = examined.iter().filter_map(Examined::found).filter_map(|found| {
            Some((found.info.cluster.leader.clone().unwrap_or_else(|| name.clone()), found.clock?))
        });
        let told = self.servers().filter_map(|server| Some((server.name.clone(), server.clock?)));
        let clocks: BTreeMap<_, _> = leaders.chain(told).collect();
        if !clocks.is_empty() {
            let unseen = self.names.iter().filter(|name| !clocks.contains_key(*name));
            findings.push(health::clocks(&clocks, &unseen.map(String::as_str).collect::<Vec<_>>()));
        }

        for server in self.servers() {
            let name = &server.name;
            findings.push(health::fsync(name, server.syncs_always, release(&server.version)));
            findings.extend(server.room.map(|room| {
                let message = format!("the broker {name} {}", room.describe());
                match room.is_full() {
                    true => CAPACITY.found(
                        Level::Problem,
                        message,
                        "Raise its `max_file_store`; at that limit it refuses results too",
                    ),
                    false => CAPACITY.ok(message),
                }
            }));
        }
        findings.extend(self.blind(FSYNC, "the fsync setting"));
        if !examined.is_empty() {
            findings.extend(self.blind(CAPACITY, "the brokers' own storage limit"));
        }
        findings
    }

    fn blind(&self, check: Check, what: &str) -> Option<Finding> {
        let why = match &self.servers {
            None => "without system credentials".to_owned(),
            Some(Err(cause)) => format!("with the system credentials given: {cause}"),
            Some(Ok(servers)) => {
                let silent =
                    self.names.iter().find(|name| servers.iter().all(|it| it.name != **name))?;
                let message = format!("{what} cannot be seen on {silent}, which did not answer");
                return Some(check.found(
                    Level::Unknown,
                    message,
                    format!("Check that {silent} is up"),
                ));
            }
        };
        Some(check.found(Level::Unknown, format!("{what} cannot be seen {why}"), GIVE_CREDENTIALS))
    }
}
