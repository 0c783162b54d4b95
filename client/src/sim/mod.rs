//! A seeded, deterministic simulation of whole clients on a model of JetStream.
//!
//! All of this crate runs as it does in production, down to the NATS messages. Only the connection,
//! the clocks and the randomness are stood in for. A seed picks the work and the faults. The
//! [`oracle`] checks every write and every answer as it happens, and once the faults have stopped,
//! everything must come to its end.

mod agent;
mod handler;
pub(crate) mod machine;
mod nemesis;
mod network;
mod oracle;
mod plan;
mod process;
mod restore;
mod tests;
mod weather;
pub(crate) mod wire;
mod world;

pub(crate) use machine::{Protection, lacks};

/// Milliseconds since the simulation began.
type Millis = u64;
