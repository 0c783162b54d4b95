//! Strict JSON: the only text that is stored or hashed.

mod finite;
mod msgpack;
mod parser;
mod pointer;
#[cfg(test)]
mod tests;

pub use finite::check_finite;
pub use msgpack::from_msgpack;
pub use parser::{canonical, compact};
pub use pointer::select;
