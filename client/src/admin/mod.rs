//! For those who operate a namespace.

pub use crate::protocol::admin::permissions::{Allowed, Needs, Permissions, Role};
