//! What lasts between calls: the connection, and the leases that the session holds.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use fencepost_client::lease::Lease;
use fencepost_client::{Client, ClientBuilder};
use futures::FutureExt;
use serde_json::{Value, json};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use super::reply::{Refusal, Result};
use crate::sidecar::problem::Code;

const LEASES_MAX: usize = 1000;
/// The rest are named as these are released.
const LOSSES_SHOWN: usize = 10;

pub struct Session {
    /// The holder of its leases, and the author of its entries.
    pub name: String,
    broker: ClientBuilder,
    client: OnceCell<Client>,
    /// A lost lease stays here, and is reported, until it is released or taken again.
    leases: Mutex<BTreeMap<String, Lease>>,
    ended: CancellationToken,
    calls: TaskTracker,
}

impl Session {
    pub fn new(broker: ClientBuilder, name: String) -> Self {
        let (client, leases, ended, calls) = Default::default();
        Self { name, broker, client, leases, ended, calls }
    }

    /// Connects on first use, so that a host can start the server before the broker.
    pub async fn client(&self) -> Result<&Client> {
        Ok(self.client.get_or_try_init(|| self.broker.clone().connect()).await?)
    }

    pub async fn run_until_ended<T>(&self, call: impl Future<Output = T>) -> Option<T> {
        self.calls.track_future(self.ended.run_until_cancelled(call)).await
    }

    /// Ends the calls first, so that none takes a lease after the others have been given back.
    pub async fn end(&self) {
        self.ended.cancel();
        self.calls.close();
        self.calls.wait().await;
        self.leases().clear();
        if let Some(client) = self.client.get() {
            client.flush().await;
        }
    }

    pub fn keep(&self, lease: Lease) -> Result<()> {
        let mut leases = self.leases();
        if leases.len() >= LEASES_MAX && !leases.contains_key(lease.name()) {
            let detail = format!("a session has at most {LEASES_MAX} leases; release one first");
            return Err(Refusal::new(Code::Overloaded, detail));
        }
        leases.insert(lease.name().to_owned(), lease);
        Ok(())
    }

    /// The fence under which this session holds the lease.
    pub fn fence(&self, name: &str) -> Option<u64> {
        self.leases().get(name).filter(|lease| !lease.is_lost()).map(Lease::fence)
    }

    /// Hands over the lease that was taken under this fence, lost or not.
    pub fn take(&self, name: &str, fence: u64) -> Option<Lease> {
        let mut leases = self.leases();
        leases.get(name).filter(|lease| lease.fence() == fence)?;
        leases.remove(name)
    }

    pub fn losses(&self) -> Vec<Value> {
        let describe = |lease: &Lease| {
            let reason = lease.lost().now_or_never()?.to_string();
            Some(json!({ "name": lease.name(), "fence": lease.fence(), "reason": reason }))
        };
        let leases = self.leases();
        let lost = leases.values().filter(|lease| lease.is_lost());
        lost.filter_map(describe).take(LOSSES_SHOWN).collect()
    }

    fn leases(&self) -> MutexGuard<'_, BTreeMap<String, Lease>> {
        self.leases.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
