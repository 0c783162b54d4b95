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
pub use wait::{Condition, DEADLINE, eventually, eventually_within};
