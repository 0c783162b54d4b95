//! Durable tasks for agents, on NATS JetStream.
//!
//! Submit work to a subject; some worker runs it; the result is stored and reaches everyone who
//! asks. The same content is the same task, a dead worker's task goes to another, and a frozen
//! worker that wakes up cannot overwrite its successor.
//!
//! ```no_run
//! use fencepost_client::Client;
//!
//! # async fn run() -> fencepost_client::Result<()> {
//! let client = Client::from_env().await?;
//! let worker = client.worker("math.double").start(async |n: u64, _| Ok(n * 2)).await?;
//! let answer: u64 = client.submit("math.double", 21).result().await?;
//! assert_eq!(answer, 42);
//! worker.shutdown().await;
//! # Ok(())
//! # }
//! ```
//!
//! Handlers run **at least once**. An outside effect happens exactly once only if the outside
//! resource checks a key or a token: use [`Attempt::id`] and [`Attempt::fence`].
//!
//! Items that are hidden from these pages serve the `fencepost` binary, and any release may change
//! them.

pub mod admin;
mod background;
pub mod barrier;
pub mod checkpoint;
mod client;
mod error;
#[cfg(fuzzing)]
#[doc(hidden)]
pub mod fuzzing;
#[cfg(all(test, not(fuzzing)))]
mod fuzzing;
pub mod guard;
mod json;
pub mod lease;
pub mod limit;
mod machine;
mod protocol;
pub mod run;
pub mod schedule;
pub mod shared_log;
#[cfg(test)]
mod sim;
pub mod step;
mod store;
mod task;
pub mod telemetry;
pub mod testing;
pub mod topic;
pub mod trust;
mod worker;

pub use async_nats;
pub use bytes;
pub use futures;

pub use self::client::{Client, ClientBuilder};
pub use self::error::{Error, ErrorKind, Result};
pub use self::protocol::config::{NamespaceInfo, NamespaceOptions};
pub use self::protocol::id::{Key, TaskId};
pub use self::protocol::payload::{FromPayload, IntoPayload, Payload};
pub use self::protocol::task::history::Cause;
pub use self::protocol::task::lifecycle::StopReason;
pub use self::protocol::task::priority::Priority;
pub use self::protocol::task::state::State;
pub use self::step::owner::FencedTask;
pub use self::task::handle::TaskHandle;
pub use self::task::list::List;
pub use self::task::status::{FailedAttempt, Task};
pub use self::task::submit::{Submit, Submitted};
pub use self::worker::WorkerBuilder;
pub use self::worker::failure::Failure;
pub use self::worker::handler::Attempt;
pub use self::worker::pull::Claim;
pub use self::worker::running::Worker;
