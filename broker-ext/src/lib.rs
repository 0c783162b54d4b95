//! The `fencepost` command line, and the local broker that it starts.
//!
//! Only [`local`] is stable. The hidden modules are the binary's, and any release may change them.

#[doc(hidden)]
pub mod diagnostics;
#[doc(hidden)]
pub mod input;
pub mod local;
#[doc(hidden)]
pub mod process;

pub use anyhow;
