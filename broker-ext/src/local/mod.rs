//! Finds, fetches and starts a `nats-server` on this machine.
//!
//! ```no_run
//! # async fn example() -> anyhow::Result<()> {
//! let mut broker = fencepost::local::Options::new().start().await?;
//! let client = async_nats::connect(broker.url()).await?;
//! broker.stop().await?;
//! # Ok(())
//! # }
//! ```

mod broker;
mod cache;
mod debian;
mod download;
mod lock;
mod log;
mod options;
mod release;
mod search;
mod server;
mod tool;

pub use broker::Broker;
pub use options::Options;
pub use search::Search;
pub use server::Server;
