//! Topics: every subscriber group handles every event at least once, and anyone can see which
//! groups have.
//!
//! A group gets a task for each event, so its subscribers are ordinary workers, with the same
//! leases, fences, retries and dead letters.
//!
//! ```no_run
//! use std::time::Duration;
//!
//! # async fn run(client: fencepost_client::Client) -> fencepost_client::Result<()> {
//! let mailer = client.group("order.>", "mailer").subscriber();
//! let mailer = mailer.start(async |order: u64, _| Ok(format!("mailed {order}"))).await?;
//! let event = client.publish("order.paid", 17).await?;
//! assert!(event.wait_up_to(Duration::from_secs(5)).await?.acknowledged);
//! mailer.shutdown().await;
//! # Ok(())
//! # }
//! ```

mod group;
mod handle;
mod publish;
mod status;

pub use self::group::{Group, GroupBuilder};
pub use self::handle::EventHandle;
pub use self::publish::{Publish, Published};
pub use self::status::{EventStatus, Receipt};
pub use crate::protocol::topic::event::{EventId, Origin};
