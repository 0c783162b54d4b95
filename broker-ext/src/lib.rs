//! The `fencepost` command line, and the local broker that it starts.

pub mod diagnostics;
pub mod input;
pub mod local;
pub mod process;
