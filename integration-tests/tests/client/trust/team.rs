//! A namespace that requires signatures, and its agents.

use std::ops::Deref;

use fencepost_client::trust::{Identity, SetAside};
use fencepost_client::{Client, NamespaceOptions};
use fencepost_testkit::{Cluster, eventually};
use futures::TryStreamExt;
use nkeys::KeyPair;

use crate::support::{Site, options};

/// Its site's client is the administrator.
pub struct Team {
    pub site: Site,
    pub administrator: Identity,
}

/// It dereferences to a client that signs for it.
pub struct Member {
    pub client: Client,
    pub identity: Identity,
    pub pair: KeyPair,
}

impl Deref for Member {
    type Target = Client;

    fn deref(&self) -> &Client {
        &self.client
    }
}

impl Team {
    pub async fn new() -> Self {
        Self::with(options()).await
    }

    /// For a test that forges records in the first work bucket.
    pub async fn unpartitioned() -> Self {
        Self::with(NamespaceOptions::new()).await
    }

    async fn with(options: NamespaceOptions) -> Self {
        let (cluster, administrator) = (Cluster::single().await, Identity::generate());
        let builder = Client::builder().servers(cluster.url(0)).identity(administrator.clone());
        let client = builder.init(options.require_signatures()).await.unwrap();
        Self { site: Site { cluster, client }, administrator }
    }

    pub fn admin(&self) -> &Client {
        &self.site.client
    }

    pub async fn agent(&self, name: &str) -> Member {
        self.agent_of(name, None).await
    }

    pub async fn agent_of(&self, name: &str, family: Option<&str>) -> Member {
        let pair = KeyPair::new_user();
        let identity = Identity::from_seed(&pair.seed().unwrap()).unwrap();
        self.admin().agent(name).register(identity.public_key(), family).await.unwrap();
        Member { client: self.connect(&identity).await, identity, pair }
    }

    pub async fn connect(&self, identity: &Identity) -> Client {
        Client::builder()
            .servers(self.site.urls())
            .identity(identity.clone())
            .connect()
            .await
            .unwrap()
    }

    /// Waits until the client has the administrator's latest change.
    pub async fn caught_up(&self, client: &Client) {
        eventually("the change to arrive", || async {
            client.trust().serial == self.admin().trust().serial
        })
        .await;
    }

    /// Waits until the record at this revision has been set aside for a reason with these words.
    pub async fn set_aside(&self, revision: u64, words: &str) -> SetAside {
        let found = eventually("the record to be set aside", || async {
            let all: Vec<_> = self.admin().set_aside().try_collect().await.unwrap();
            all.into_iter().find(|aside| aside.revision == revision)
        });
        let found = found.await;
        assert!(found.reason.contains(words), "{words:?} is not in {found:?}");
        found
    }
}
