//! Listing and deleting namespaces.

use serde::Serialize;

use crate::client::ClientBuilder;
use crate::error::{Error, ErrorKind, Result};
use crate::store::Broker;

/// What a broker holds of one namespace.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NamespaceUsage {
    /// Its name.
    pub name: String,
    /// Its JetStream streams.
    pub streams: Vec<String>,
    /// The fewest replicas that one of them has.
    pub replicas: u64,
    /// The records and chunks in them.
    pub records: u64,
    /// The size of one copy.
    pub bytes: u64,
    /// Whether a stream did not answer, and so is not counted.
    pub partial: bool,
}

impl ClientBuilder {
    /// Every namespace of which the account has a bucket, sound or not, by name.
    pub async fn namespaces(self) -> Result<Vec<NamespaceUsage>> {
        let broker = Broker::reach(self.target()?).await?;
        let all = broker.namespaces().await?.into_iter();
        Ok(futures::future::join_all(all.map(|(name, streams)| measure(&broker, name, streams)))
            .await)
    }

    /// What [`delete_namespace`](Self::delete_namespace) would delete.
    pub async fn namespace_usage(self) -> Result<NamespaceUsage> {
        let broker = Broker::reach(self.target()?).await?;
        let streams = streams_of(&broker).await?;
        Ok(measure(&broker, broker.namespace.as_str().to_owned(), streams).await)
    }

    /// Deletes the namespace and all that is in it, for good. If this is interrupted, repeat it.
    pub async fn delete_namespace(self) -> Result<()> {
        let broker = Broker::reach(self.target()?).await?;
        let mut streams = streams_of(&broker).await?;
        // Tasks must not outlast the agents and policies that they are judged by.
        streams.sort_by_key(|stream| stream.ends_with(&broker.namespace.lasting_bucket()));
        for stream in streams {
            broker.delete(&stream).await?;
        }
        Ok(())
    }
}

async fn streams_of(broker: &Broker) -> Result<Vec<String>> {
    let name = broker.namespace.as_str();
    broker.namespaces().await?.remove(name).ok_or_else(|| {
        let message = format!("the namespace {name:?} does not exist on this broker; `fencepost namespace list` shows those that do");
        Error::new(ErrorKind::NamespaceMissing, message)
    })
}

async fn measure(broker: &Broker, name: String, streams: Vec<String>) -> NamespaceUsage {
    let infos =
        futures::future::join_all(streams.iter().map(|stream| broker.describe(stream))).await;
    let infos: Vec<_> = infos.into_iter().flatten().flatten().collect();
    NamespaceUsage {
        replicas: infos.iter().map(|info| info.replicas()).min().unwrap_or(0),
        records: infos.iter().map(|info| info.state.messages).sum(),
        bytes: infos.iter().map(|info| info.state.bytes).sum(),
        partial: infos.len() < streams.len(),
        name,
        streams,
    }
}
