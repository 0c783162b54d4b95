//! Limits and defaults. `docs/limits.md` lists them for users.

use std::time::Duration;

const MINUTE: u64 = 60;
const DAY: u64 = 24 * 60 * MINUTE;
pub const KIB: usize = 1024;
pub const MIB: usize = 1024 * KIB;

pub const NAMESPACE_BYTES_MAX: usize = 64;
pub const SUBJECT_BYTES_MAX: usize = 255;
pub const SUBJECT_TOKENS_MAX: usize = 16;
/// For an explicit key, a scope and a key field's pointer.
pub const KEY_BYTES_MAX: usize = KIB;
/// For the name of a lease, a step, a log or anything else that a user names freely.
pub const NAME_BYTES_MAX: usize = 512;
pub const KEY_FIELDS_MAX: usize = 64;
pub const NESTING_MAX: usize = 100;
/// What the W3C asks every system to pass on.
pub const TRACESTATE_BYTES_MAX: usize = 512;

pub const PAYLOAD_BYTES_DEFAULT: usize = 64 * MIB;
pub const PAYLOAD_BYTES_MAX: usize = 1024 * MIB;
/// A larger body goes to the object store even where the broker would take it in one message.
pub const INLINE_BYTES_MAX: usize = 128 * KIB;
/// The smallest broker `max_payload` that holds the largest state record.
pub const BROKER_MESSAGE_BYTES_MIN: usize = 64 * KIB;
pub const PROGRESS_BYTES_MAX: usize = 8 * KIB;
pub const REASON_BYTES_MAX: usize = 4 * KIB + 512;
pub const HOLDER_BYTES_MAX: usize = 64;
pub const HISTORY_ENTRIES_MAX: usize = 100;
pub const HISTORY_TEXT_BYTES_MAX: usize = 18 * KIB;
/// What is left of an old reason once the history's text is over its bound.
pub const OLD_REASON_BYTES_MAX: usize = 128;

pub const PARTITIONS_MAX: u32 = 256;
pub const REPLICAS_MAX: u32 = 5;
pub const RETENTION_DEFAULT: Duration = Duration::from_secs(14 * DAY);
pub const RETENTION_MIN: Duration = Duration::from_secs(2);
pub const RETENTION_MAX: Duration = Duration::from_secs(3650 * DAY);

pub const DEADLINE_DEFAULT: Duration = Duration::from_secs(DAY);
pub const ATTEMPTS_DEFAULT: u32 = 5;
pub const ATTEMPTS_MAX: u32 = 1_000_000;
pub const BACKOFF_FIRST_DEFAULT: Duration = Duration::from_secs(1);
pub const BACKOFF_LONGEST_DEFAULT: Duration = Duration::from_secs(5 * MINUTE);

pub const LEASE_DEFAULT: Duration = Duration::from_secs(15);
pub const LEASE_MIN: Duration = Duration::from_millis(100);
pub const LEASE_MAX: Duration = Duration::from_secs(DAY);
pub const CONCURRENCY_MAX: usize = 100_000;
/// A running task's state names each, and must stay within one message.
pub const WORKER_SEMAPHORES_MAX: usize = 16;

pub const RUN_DEPTH_MAX: u32 = 32;
/// The run's budget of tasks, unless it sets its own.
pub const RUN_TASKS_DEFAULT: u64 = 100_000;
pub const SPAWN_CHILDREN_MAX: usize = 20_000;
pub const SPAWN_SUBJECTS_MAX: usize = 64;
pub const REDISPATCHES_MAX: u32 = 1000;
/// All the results that one join returns.
pub const JOIN_BYTES_MAX: usize = 1024 * MIB;
pub const BUDGET_UNITS_MAX: usize = 32;
pub const UNIT_BYTES_MAX: usize = 64;
pub const HOPS_MAX: usize = 100;
pub const HOP_REASON_BYTES_MAX: usize = 4 * KIB;
/// For a question's default, and for a compensation's input.
pub const SMALL_CONTENT_BYTES_MAX: usize = 8 * KIB;
pub const QUESTION_BYTES_MAX: usize = MIB;
pub const FLAT_AFTER_MIN: Duration = Duration::from_secs(1);

pub const INSTRUCTIONS_BYTES_MAX: usize = MIB;
pub const INPUTS_MAX: usize = 1000;
/// A broker's `max_payload` may allow less.
pub const SCHEMA_BYTES_MAX: usize = 512 * KIB;
#[cfg(feature = "schema")]
pub const SCHEMA_REFERENCES_MAX: usize = 2000;

/// For a retraction's reason.
pub const RETRACTION_BYTES_MAX: usize = 512;
/// A broker's `max_payload` may allow fewer.
pub const FLAGS_MAX: usize = 8;
/// In each direction.
pub const TRACE_TASKS_MAX: usize = 200_000;
/// Larger content appears in a run's log by its size and digest.
pub const LOGGED_BYTES_MAX: usize = 4 * KIB;
/// A run's entries and their proofs together.
pub const LOG_BYTES_MAX: usize = 128 * MIB;
