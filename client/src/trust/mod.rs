//! Keeping wrong answers from spreading: identities and policies, inputs with their sources, checks,
//! votes, and a record of who said what.
//!
//! ```no_run
//! use fencepost_client::trust::{Identity, Vote};
//! use fencepost_client::Client;
//!
//! # async fn run() -> fencepost_client::Result<()> {
//! let client = Client::builder().env().identity(Identity::load("planner.key")?).connect().await?;
//! let root: u64 = client.submit("math.root", 49).verifier("math.check").result().await?;
//! let tone: String = client.submit("text.tone", "Fine.").vote(Vote::tolerating(1)).result().await?;
//! # Ok(())
//! # }
//! ```

mod agents;
mod aside;
mod content;
mod identity;
pub(crate) mod input;
mod options;
mod policy;
pub(crate) mod poll;
mod record;
mod review;
mod signer;
pub(crate) mod verifier;
mod votes;
pub(crate) mod warrant;

pub use self::agents::{Agent, AgentHandle, AgentKey, Trust};
pub use self::aside::SetAside;
pub use self::identity::Identity;
pub use self::input::Input;
pub use self::options::Vote;
pub use self::policy::{Policy, PolicyBuilder};
pub use self::record::{
    EntryKind, Flag, How, LoggedContent, LoggedInput, Reliance, Retraction, RetractionNotice,
    RunLog, RunLogEntry, Trace, VerifiedExport, verify_export,
};
pub use self::review::Proposal;
pub use self::signer::Signer;
pub use self::votes::{Answers, Ballot, Caught, Evidence, VoteOutcome, Votes};
pub use crate::protocol::trust::check::Review;
pub use crate::protocol::trust::count::Fault;
pub use crate::protocol::trust::key::PublicKey;
