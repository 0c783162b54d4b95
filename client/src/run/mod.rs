//! Runs: a task delegates to children, waits for them without holding anything, and asks people.
//!
//! ```no_run
//! # use fencepost_client::{Attempt, Failure, run::Child};
//! async fn supervise(topics: Vec<String>, attempt: Attempt) -> Result<String, Failure> {
//!     let children = topics.iter().map(|topic| Child::new("research.read", topic));
//!     let notes: Vec<String> = attempt.spawn("read", children).await?.all().await?;
//!     Ok(notes.join("\n"))
//! }
//! ```
//!
//! A call that has to wait parks the task: its handler is dropped, and runs again from the top once
//! the wait is over. Named calls then replay, so put every effect in a [step](crate::step).

pub(crate) mod again;
mod ask;
mod attempt;
mod blocker;
mod budget;
mod cancel;
mod child;
mod escalate;
mod handoff;
mod inbox;
mod join;
mod keeper;
pub(crate) mod kin;
pub(crate) mod lineage;
mod merge;
mod park;
mod questions;
mod report;
pub(crate) mod saga;
pub(crate) mod shared;
mod spawn;
pub(crate) mod successor;
mod tally;
pub(crate) mod tend;
mod tree;
mod waiting;

pub use self::ask::{Answer, Ask, Pending};
pub(crate) use self::blocker::blocker;
pub use self::child::Child;
pub use self::handoff::{HandoffStatus, Hop};
pub use self::inbox::{Question, QuestionHandle};
pub use self::join::{ChildEnd, Children, Joined};
pub use self::keeper::Keeper;
pub use self::report::{Convoy, Edge, Node, Run, Spending};
pub use self::saga::Undo;
pub(crate) use self::tree::waits_for;
pub use crate::protocol::run::link::OnExpiry;
pub use crate::protocol::run::question::{Answerer, Trouble};
pub use crate::protocol::run::tally::Need;
pub use crate::protocol::run::ties::Wait;
