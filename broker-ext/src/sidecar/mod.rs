//! The sidecar: the client's public API over HTTP, for agents in any language.
//!
//! It keeps no state that matters. An id and a fence are the whole handle on anything held, so any
//! sidecar can serve an agent's next request.

pub mod access;
mod agents;
mod app;
mod body;
pub mod brief;
mod broker;
mod connection;
mod dashboard;
pub mod extract;
mod gate;
mod listen;
mod load;
mod metrics;
mod openapi;
mod origin;
pub mod problem;
mod push;
mod routes;
mod server;
mod settings;
mod source;
mod stall;
mod streams;
mod task_metrics;
mod tls;
mod tokens;
mod trace_context;
pub mod wire;

pub use self::app::App;
pub use self::listen::Address;
pub use self::server::Sidecar;
pub use self::settings::{Flags, Serves, Settings};
