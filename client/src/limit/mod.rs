//! Fleet-wide limits, so that many workers don't pile up behind one slow resource.
//!
//! Inside a handler, `?` on a limit that is used up postpones the task, which costs no attempt. See
//! also [`Submit::concurrency_key`](crate::Submit::concurrency_key),
//! [`WorkerBuilder::semaphore`](crate::WorkerBuilder::semaphore) and
//! [`WorkerBuilder::rate_limit`](crate::WorkerBuilder::rate_limit).

mod rate;
mod semaphore;
mod shared_call;
mod status;

pub use self::rate::RateLimit;
pub use self::semaphore::{FencedPermit, Permit, Semaphore};
pub use self::shared_call::{Shared, SharedCall, Turn};
pub use self::status::{RateStatus, SemaphoreStatus};
