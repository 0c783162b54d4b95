//! Waiting for a condition that is costly to look at, on a machine that may be loaded.

use std::time::Duration;

use fencepost_testkit::Condition;
use tokio::time::{sleep, timeout};

pub const PATIENCE: Duration = Duration::from_secs(180);
const PAUSE: Duration = Duration::from_millis(150);

/// `None` if the condition has not held after [`PATIENCE`].
pub async fn patiently<C: Condition>(mut check: impl AsyncFnMut() -> C) -> Option<C::Value> {
    let poll = async {
        loop {
            if let Some(value) = check().await.met() {
                return value;
            }
            sleep(PAUSE).await;
        }
    };
    timeout(PATIENCE, poll).await.ok()
}

pub async fn until<C: Condition>(what: &str, check: impl AsyncFnMut() -> C) -> C::Value {
    let value = patiently(check).await;
    value.unwrap_or_else(|| panic!("waited {PATIENCE:?} in vain for: {what}"))
}
