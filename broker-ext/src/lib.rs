//! The `fencepost` command line, and the local broker that it starts.

pub mod local;
pub mod process;
