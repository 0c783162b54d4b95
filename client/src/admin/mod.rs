//! For those who operate a namespace.

mod backup;
mod balance;
mod bulk;
mod changes;
mod doctor;
mod explain;
pub(crate) mod monitor;
mod namespaces;
mod pause;
mod queues;
mod status;

pub use self::backup::{BackupFile, BackupInfo, BackupOptions, RestoreOptions};
pub use self::balance::PartitionLeader;
pub use self::bulk::{Bulk, Handled};
pub use self::changes::Change;
pub use self::doctor::Doctor;
pub use self::monitor::Monitor;
pub use self::namespaces::NamespaceUsage;
pub use self::pause::{Pause, Resumed};
pub use self::queues::{QueueInfo, UnusedGroup, Usage};
pub use self::status::Status;
pub use crate::protocol::admin::alarm::Alarm;
pub use crate::protocol::admin::explain::Explanation;
pub use crate::protocol::admin::health::{Finding, Level};
pub use crate::protocol::admin::permissions::{Allowed, Needs, Permissions, Role};
pub use crate::protocol::admin::roster::LiveWorker;
#[doc(hidden)]
pub use crate::protocol::admin::search::{Listed, Page, Search};
pub use crate::protocol::admin::status::SubjectStatus;
#[doc(hidden)]
pub use crate::protocol::admin::status::{Sample, Totals};
