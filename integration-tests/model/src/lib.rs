//! A model of NATS JetStream, as far as Fencepost uses it.
//!
//! It takes NATS messages and gives NATS messages. It has no I/O, clock or randomness: whoever
//! drives it moves its time, carries its messages, and picks its [faults](Fault). It panics on a
//! request that it doesn't model, so that no test passes by a guess.
//!
//! The contract tests in `integration-tests` hold it and a real server to the same answers.

mod api;
mod batch;
mod broker;
mod consumer;
mod message;
mod refusal;
mod stream;
mod write;

pub use broker::{Broker, Connection, Event, Fault};
pub use message::Message;
pub use stream::{Record, Stream};

/// Microseconds since 1970.
pub type Micros = u64;

/// The greatest [size](Message::size) of a client's message: the least that Fencepost accepts.
pub const MAX_PAYLOAD: usize = 64 * 1024;

fn rfc3339(time: Micros) -> String {
    jiff::Timestamp::from_microsecond(time as i64).expect("a time of this era").to_string()
}
