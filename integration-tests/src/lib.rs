//! Real brokers and faulty links for tests.
//!
//! Everything here panics on failure, saying what it was waiting for, and ends
//! what it started when it is dropped.

mod cluster;
pub mod containers;
mod fuse;
pub mod load;
mod ports;
mod postgres;
mod process;
mod proxy;
mod signals;
mod wait;

pub use cluster::Cluster;
pub use fuse::Fuse;
pub use ports::Port;
pub use postgres::Postgres;
pub use process::Process;
pub use proxy::Proxy;
pub use proxy::lossy::LossyProxy;
pub use wait::{Condition, DEADLINE, eventually, eventually_within};

/// How many partitions the shared fixtures give a namespace: `FENCEPOST_TEST_PARTITIONS`, or 1.
pub fn partitions() -> u32 {
    let given = std::env::var("FENCEPOST_TEST_PARTITIONS");
    given.map_or(1, |count| count.parse().expect("FENCEPOST_TEST_PARTITIONS to be a number"))
}
