//! Runs a command so that nothing it starts outlives it.
//!
//! ```
//! # #[tokio::main]
//! # async fn main() -> anyhow::Result<()> {
//! use fencepost::process::{Command, Ending};
//!
//! let never = std::future::pending();
//! let output = Command::new(["cat"]).stdin("hello").capture(1024, never).await?;
//! assert!(matches!(output.ending, Ending::Exited(status) if status.success()));
//! assert_eq!(output.stdout, b"hello");
//! # Ok(())
//! # }
//! ```
//!
//! A command's tree is its process group, every process that descends from a
//! member, and on Linux every process that inherited the command's marker
//! variable. Only a process that has left the group, lost its parent and
//! cleared its environment is out of reach.

mod command;
mod pipes;
mod procfs;
mod program;
mod ps;
mod supervise;
mod tail;
mod tree;
mod watchdog;

pub use command::{Command, Ending, Output, is_shortage};
pub use program::check_program;
pub(crate) use tail::Tail;
pub use watchdog::Tether;
