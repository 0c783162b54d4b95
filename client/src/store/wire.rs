//! The NATS connection. In this crate's own tests it leads to the simulator's model of a broker.

use std::sync::Arc;

#[cfg(not(test))]
pub use async_nats::{Client as Connection, Subscriber};

use super::denials::Pending;
use super::dial::Dial;
use crate::error::Result;
#[cfg(test)]
pub use crate::sim::wire::{Connection, Subscriber};

/// The user's `own` connection, or else a new one.
#[cfg(not(test))]
pub async fn connect(
    own: Option<async_nats::Client>,
    dial: Dial,
    pending: &Arc<Pending>,
) -> Result<Connection> {
    match own {
        Some(connection) => Ok(connection),
        None => dial.connect(pending.clone()).await,
    }
}

#[cfg(test)]
pub async fn connect(
    _: Option<async_nats::Client>,
    _: Dial,
    _: &Arc<Pending>,
) -> Result<Connection> {
    Ok(Connection::current())
}
