//! Who said what, whether they may, and what a result must pass before it counts.

pub(crate) mod brief;
pub(crate) mod chain;
pub(crate) mod charter;
pub(crate) mod check;
pub(crate) mod count;
pub(crate) mod flag;
pub(crate) mod judge;
pub(crate) mod key;
pub(crate) mod lock;
pub(crate) mod note;
pub(crate) mod rights;
pub(crate) mod rule;
pub(crate) mod said;
pub(crate) mod schema;
pub(crate) mod seal;
pub(crate) mod seats;
mod shape;
pub(crate) mod statement;
pub(crate) mod testimony;
#[cfg(test)]
mod tests;
#[cfg(feature = "schema")]
mod validator;
pub(crate) mod vote;

use crate::error::{Error, ErrorKind};

/// What `config` lists in `requires` once signatures are required, and a task once it has
/// instructions, inputs, a check or voters.
pub const FEATURE: &str = "trust";

pub type Digest = [u8; 32];

pub fn untrusted(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::Untrusted, why)
}

pub fn forbidden(why: impl Into<String>) -> Error {
    Error::new(ErrorKind::Forbidden, why)
}
