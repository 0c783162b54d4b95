//! The record: who said what in a run, what relied on a result, and taking a result back.

mod downstream;
mod entry;
mod export;
mod flags;
mod log;
mod retract;
mod trace;

pub use self::entry::{LoggedContent, LoggedInput, RunLogEntry};
pub use self::export::{VerifiedExport, verify_export};
pub use self::flags::Flag;
pub use self::log::RunLog;
pub use self::retract::{Retraction, RetractionNotice};
pub use self::trace::{How, Reliance, Trace};
pub use crate::protocol::trust::statement::EntryKind;

const READS_IN_FLIGHT: usize = 32;
