//! The contender's part: take a lease, read and write its value, and try the old fence afterwards.
//!
//! The calls under one fence follow each other, and each value is written once. The checker relies
//! on both.

use std::time::Duration;

use fencepost_client::Result;
use fencepost_client::lease::Lease;
use tokio::time::sleep;

use super::{Agent, KEY, LEASES, PAUSE, TTL};
use crate::history::{Call, Reply};

const WAIT: Duration = Duration::from_secs(2);

impl Agent {
    pub(super) async fn contend(&self) {
        while !self.is_draining() {
            let name = LEASES[self.draw(0..LEASES.len() as u32) as usize];
            let lease = self.client.lease(name).ttl(TTL).holder(&self.orders.name);
            let acquire = lease.acquire(if self.chance(20) { Duration::ZERO } else { WAIT });
            let call = Call::Acquire { lease: name.to_owned() };
            let granted = |held: &Lease| Reply::Fence(held.fence());
            let Some(held) = self.history.call(call, acquire, granted).await else {
                sleep(PAUSE).await;
                continue;
            };
            let fence = held.fence();
            self.use_while_held(&held).await;
            if self.chance(4) {
                held.detach();
                self.linger(2500..4000).await;
            } else {
                let call = Call::Release { lease: name.to_owned(), fence };
                self.history.call(call, held.release(), |()| Reply::Done).await;
                self.linger(0..200).await;
                if self.chance(70) {
                    continue;
                }
            }
            let old = lease.under(fence);
            self.put(name, fence, async |value| old.put(KEY, value).await).await;
            self.get(name, fence, old.get(KEY)).await;
        }
    }

    async fn use_while_held(&self, held: &Lease) {
        let (name, fence) = (held.name(), held.fence());
        self.get(name, fence, held.get(KEY)).await;
        self.linger(if self.chance(5) { 1000..2500 } else { 200..700 }).await;
        self.put(name, fence, async |value| held.put(KEY, value).await).await;
        if self.chance(30) {
            self.put(name, fence, async |value| held.put(KEY, value).await).await;
            self.get(name, fence, held.get(KEY)).await;
        }
    }

    async fn put(&self, lease: &str, fence: u64, put: impl AsyncFnOnce(String) -> Result<()>) {
        let value = self.unique_name();
        let call = Call::Put { lease: lease.to_owned(), fence, value: value.clone() };
        self.history.call(call, put(value), |()| Reply::Done).await;
    }

    async fn get(
        &self,
        lease: &str,
        fence: u64,
        get: impl Future<Output = Result<Option<String>>>,
    ) {
        let call = Call::Get { lease: lease.to_owned(), fence };
        self.history.call(call, get, |value| Reply::Value(value.clone())).await;
    }
}
