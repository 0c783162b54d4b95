//! The sidecar: the client's public API over HTTP, for agents in any language.
//!
//! It keeps no state that matters. An id and a fence are the whole handle on anything held, so any
//! sidecar can serve an agent's next request.

mod access;
mod app;
mod extract;
mod openapi;
mod problem;
mod routes;
mod streams;
mod wire;

pub use self::app::App;
pub use self::routes::router;
