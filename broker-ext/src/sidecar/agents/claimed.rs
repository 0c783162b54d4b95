//! Remembers each plain claim while it lasts, only so that a drain can wait for it.

use fencepost_client::Claim;
use tokio::sync::watch;
use tokio::time::timeout;

use crate::sidecar::App;

/// Dropping it ends the wait.
pub struct Claimed(watch::Sender<()>);

impl Claimed {
    pub fn renewed(&self) {
        self.0.send_replace(());
    }
}

pub fn note_claim(app: &App, claim: &Claim) {
    let (handle, lease) = ((claim.id.clone(), claim.fence), claim.lease);
    let (sender, mut renewals) = watch::channel(());
    app.agents.claimed.insert(handle.clone(), Claimed(sender));
    let shared = app.clone();
    app.work.spawn(async move {
        while let Ok(Ok(())) = timeout(lease, renewals.changed()).await {}
        shared.agents.claimed.remove(&handle);
    });
}
