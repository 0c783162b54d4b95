//! For those who operate a namespace.

mod backup;
mod balance;
mod bulk;
mod pause;

pub use self::backup::{BackupFile, BackupInfo, BackupOptions, RestoreOptions};
pub use self::balance::PartitionLeader;
pub use self::bulk::{Bulk, Handled};
pub use self::pause::{Pause, Resumed};
pub use crate::protocol::admin::permissions::{Allowed, Needs, Permissions, Role};

mod doctor;
mod namespaces;
mod queues;

pub use self::doctor::Doctor;
pub use self::namespaces::NamespaceUsage;
pub use self::queues::{QueueInfo, UnusedGroup, Usage};
pub use crate::protocol::admin::health::{Finding, Level};
