//! Spreading a namespace's partitions over a cluster.

use serde::Serialize;

use crate::client::ClientBuilder;
use crate::error::Result;
use crate::store::Broker;

/// Which broker leads a partition, and so takes its writes and reads.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct PartitionLeader {
    /// Its number, from 0.
    pub partition: u32,
    /// The broker's name.
    pub leader: String,
    /// The broker that led it before, if it was moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub moved_from: Option<String>,
}

impl ClientBuilder {
    /// Moves partitions until the brokers lead equal shares of them, and says who leads each.
    ///
    /// Clients go on working. A partition with one replica is moved only while it is empty.
    pub async fn balance(self) -> Result<Vec<PartitionLeader>> {
        let led = Broker::reach(self.target()?).await?.balance().await?;
        let leaders = led.into_iter().zip(0..).map(|((before, leader), partition)| {
            PartitionLeader { partition, moved_from: (before != leader).then_some(before), leader }
        });
        Ok(leaders.collect())
    }
}
