//! Examines a namespace and its brokers, and says what to do about each fault.

mod brokers;
mod buckets;
mod inside;

use std::time::{Duration, Instant};

use self::brokers::System;
use crate::client::ClientBuilder;
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::admin::health::{
    CHECKS, Finding, Level, PERMISSIONS, REPLICAS, SERVER, SETTINGS,
};
use crate::protocol::subject::{Pattern, check_subject};
use crate::store::Broker;

/// Many requests may go unanswered, and each of those is a finding.
const PATIENCE: Duration = Duration::from_secs(4);

impl ClientBuilder {
    /// Prepares an examination of the namespace, which may be missing or one that
    /// [`connect`](Self::connect) refuses. It changes no task and no setting.
    pub fn doctor(self) -> Doctor {
        Doctor {
            builder: self.request_timeout(PATIENCE),
            system: None,
            subject: "doctor".to_owned(),
        }
    }
}

/// An examination that is yet to be run.
#[derive(Clone, Debug)]
#[must_use]
pub struct Doctor {
    builder: ClientBuilder,
    system: Option<ClientBuilder>,
    subject: String,
}

impl Doctor {
    /// How to reach the same brokers as the NATS system account, which alone sees their fsync
    /// setting, their own storage limit and every clock.
    pub fn system(mut self, system: ClientBuilder) -> Self {
        self.system = Some(system.request_timeout(PATIENCE));
        self
    }

    /// The subject on which the rights to submit and to serve are tried. Default: `doctor`.
    pub fn subject(mut self, subject: impl Into<String>) -> Self {
        self.subject = subject.into();
        self
    }

    /// Gives at least one finding for every check. It fails only for invalid options.
    pub async fn run(self) -> Result<Vec<Finding>> {
        check_subject(&self.subject)?;
        let subject = Pattern::parse_unreserved(&self.subject)?;
        let mut findings = Vec::new();
        let obstacle = match Broker::reach(self.builder.clone().target()?).await {
            Ok(broker) => self.examine(&broker, &subject, &mut findings).await,
            Err(cause) if cause.kind() == ErrorKind::InvalidInput => return Err(cause),
            Err(cause) => {
                findings.push(SERVER.found(
                    Level::Problem,
                    cause,
                    "Mend that first: every other check needs the broker",
                ));
                "there is no usable broker"
            }
        };
        let all = CHECKS.into_iter().flat_map(|check| {
            let mut own: Vec<_> = findings.extract_if(.., |found| found.check == check.0).collect();
            if own.is_empty() {
                let advice = "Mend the problems that were found, and run this again";
                own.push(check.found(Level::Unknown, format!("not checked: {obstacle}"), advice));
            }
            own
        });
        Ok(all.collect())
    }

    /// Returns why the checks that are left without a finding could not run.
    async fn examine(
        self,
        broker: &Broker,
        subject: &Pattern,
        findings: &mut Vec<Finding>,
    ) -> &'static str {
        let (origin, namespace) = (Instant::now(), &broker.namespace);
        let config = broker.config().await;
        let examined = match &config {
            Ok(Some(config)) => broker.examine(config, origin).await,
            _ => Vec::new(),
        };
        let system = System::ask(self.system, broker, &examined, origin).await;
        findings.extend(system.findings(broker, &examined));
        let config = match config {
            Ok(Some(config)) => config,
            Ok(None) => {
                let message = format!(
                    "the namespace {:?} does not exist, or has lost its settings record",
                    namespace.as_str()
                );
                let advice = format!(
                    "Create it with {}, or find its name with `fencepost namespace list`",
                    namespace.init_command()
                );
                findings.push(SETTINGS.found(Level::Problem, message, advice));
                return "the namespace does not exist";
            }
            Err(cause) => {
                findings.push(unreadable("the namespace's settings", &cause));
                return "the namespace's settings cannot be read";
            }
        };
        let (account, rights) = futures::join!(broker.account(), broker.try_rights(subject));
        findings.extend(buckets::settings(namespace, &examined));
        findings.extend(buckets::replicas(namespace, &config, &examined));
        findings.push(buckets::partitions(namespace, &examined));
        findings.extend(buckets::capacity(namespace, &config, &examined, &account));
        findings.extend(buckets::consumers(
            namespace,
            &examined,
            &account,
            system.max_consumers(broker),
        ));
        findings.extend(inside::permissions(rights));
        let as_a_client = inside::examine(self.builder, findings).await;
        findings.extend(as_a_client);
        "clients cannot use the namespace"
    }
}

/// A part of the namespace that could not be read, as a finding of the check that it points to.
fn unreadable(what: &str, cause: &Error) -> Finding {
    let (check, advice) = match cause.kind() {
        ErrorKind::Unauthorized => {
            (PERMISSIONS, "Grant this user that subject, or connect as another")
        }
        ErrorKind::Unavailable => (
            REPLICAS,
            "Check that a majority of the brokers is up, and that this user may publish to $JS.API.>",
        ),
        ErrorKind::Unsupported => (SETTINGS, "Upgrade this Fencepost"),
        _ => (SETTINGS, "Mend what the message names, or restore a backup into a new namespace"),
    };
    check.found(Level::Problem, format!("cannot read {what}: {cause}"), advice)
}
