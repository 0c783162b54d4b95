//! Steps: effects that a task records, so that later attempts replay them.
//!
//! ```no_run
//! # use fencepost_client::{Attempt, Failure};
//! # async fn charge(cents: u64, key: &str) -> std::io::Result<String> { Ok(String::new()) }
//! async fn handle(cents: u64, attempt: Attempt) -> Result<String, Failure> {
//!     let step = attempt.step("charge").input(cents);
//!     step.run(async |effect| Ok(charge(cents, effect.idempotency_key()).await?)).await
//! }
//! ```

mod call;
pub(crate) mod owner;
pub(crate) mod run;
mod settle;
mod status;

pub use self::call::{Begun, Step};
pub use self::run::Effect;
pub use self::settle::Settlement;
pub use self::status::{StepState, StepStatus};
