//! Leader election: the leader is whoever holds the lease of the role's name.

use std::time::Duration;

use futures::stream::{self, BoxStream, StreamExt};

use super::named::{Lease, LeaseBuilder};
use super::status::{Holding, Named};
use crate::client::Client;
use crate::error::Result;
use crate::protocol::lease::LeaseRecord;
use crate::protocol::time::Time;
use crate::store::{Notices, View};

impl Client {
    /// The election for a role. It is the lease of that name, so it is listed and broken like one.
    pub fn election(&self, role: impl Into<String>) -> Election {
        Election(self.lease(role))
    }
}

/// Picks one leader at a time among the candidates for a role.
#[derive(Clone, Debug)]
#[must_use]
pub struct Election(LeaseBuilder);

/// Where a follower stands.
struct Following {
    named: Named,
    notices: Notices,
    view: View<LeaseRecord>,
    /// The fence of the leader last reported.
    reported: Option<u64>,
}

impl Election {
    /// How long after a leader dies the next one takes over. Default: 15 seconds.
    pub fn ttl(self, ttl: Duration) -> Self {
        Self(self.0.ttl(ttl))
    }

    /// The name or address that others see while this process leads. Cut to 64 bytes.
    pub fn candidate(self, name: impl Into<String>) -> Self {
        Self(self.0.holder(name))
    }

    /// Waits in turn to lead, and fails as `Held` after `wait`. Lead until [`Lease::lost`], and
    /// resign with [`Lease::release`]. The fence is the term.
    pub async fn campaign(&self, wait: Duration) -> Result<Lease> {
        self.0.acquire(wait).await
    }

    /// The leader now, if there is one.
    pub async fn leader(&self) -> Result<Option<Holding>> {
        Ok(self.0.status().await?.holders.pop())
    }

    /// Yields the leader now, and again whenever that changes. It outlasts broker outages.
    pub fn follow(&self) -> BoxStream<'static, Result<Option<Holding>>> {
        let next = async |(lease, following): (LeaseBuilder, Option<Following>)| {
            let first = following.is_none();
            let mut now = match following {
                Some(following) => following,
                None => {
                    let named = lease.named()?;
                    let notices = named.cell.notices().await?;
                    Following { view: named.cell.read().await?, named, notices, reported: None }
                }
            };
            loop {
                let leader = now.view.record.live(now.named.cell.store.now()).next().cloned();
                let fence = leader.as_ref().map(|grant| grant.fence);
                if std::mem::replace(&mut now.reported, fence) != fence || first {
                    return Ok(Some((leader.as_ref().map(Holding::from), (lease, Some(now)))));
                }
                let wake = leader.map_or(Time(u64::MAX), |grant| grant.expires_at);
                match now.named.next_view(&mut now.notices, &mut now.view, wake).await {
                    Err(cause) if !cause.is_passing() => return Err(cause),
                    _ => {}
                }
            }
        };
        stream::try_unfold((self.0.clone(), None), next).boxed()
    }
}
