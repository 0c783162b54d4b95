//! Keeps the namespace's agents, policies and schemas at hand, and changes them.

use std::sync::{Arc, Weak};

use bytes::Bytes;
use dashmap::DashMap;
use ed25519_dalek::SigningKey;
use tokio::sync::watch;

use super::Contention;
use super::{Notices, Store, Swap, decode_config};
use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec::{self, Entry};
use crate::protocol::layout::CONFIG_KEY;
use crate::protocol::limits::SCHEMA_BYTES_MAX;
use crate::protocol::payload::Payload;
use crate::protocol::trust::rule::Moment;

use crate::protocol::trust::charter::{CHARTER_KEY, Charter, Pin};
use crate::protocol::trust::said::NOTHING;
use crate::protocol::trust::schema::{self, Schema};
use crate::protocol::trust::seal::{self, Leaf, SEAL_BYTES_MAX};
use crate::protocol::trust::untrusted;

const SCHEMAS_KEPT: usize = 1024;
/// What a write's headers may take of a message.
const HEADER_ROOM: usize = 512;

pub struct Trust {
    pin: Option<Pin>,
    /// The charter, and the value that it was read from.
    known: watch::Sender<(Arc<Charter>, Entry)>,
    schemas: DashMap<String, Arc<Schema>>,
}

impl Trust {
    pub fn new(pin: Option<Pin>) -> Self {
        Self { pin, known: watch::Sender::default(), schemas: DashMap::new() }
    }
}

impl Store {
    pub fn charter(&self) -> Arc<Charter> {
        self.trust.known.borrow().0.clone()
    }

    /// The charter as it was signed, if there is one.
    pub fn charter_value(&self) -> Option<Bytes> {
        self.trust.known.borrow().1.value.clone()
    }

    pub fn requires_signatures(&self) -> bool {
        self.trust.known.borrow().0.requires_signatures()
    }

    /// Reads the charter, and from then on follows it. With `founds`, first makes this client its
    /// administrator.
    pub(super) async fn open_charter(self: &Arc<Self>, founds: bool) -> Result<()> {
        let notices = self.lasting_notices(CHARTER_KEY).await?;
        if founds {
            self.found().await?;
        }
        self.adopt(self.lasting.get(CHARTER_KEY).await?)?;
        self.background.handle().spawn(follow(Arc::downgrade(self), notices));
        Ok(())
    }

    fn vet(&self, entry: &Entry, known: &Charter) -> Result<Charter> {
        let vetted = Charter::open(
            self.namespace.as_str(),
            entry.value.as_ref(),
            known.pin().or(self.trust.pin),
        )
        .and_then(|charter| {
            charter.meets(self.trust.pin).and(charter.meets(known.pin()))?;
            if self.config().requires_signatures() && !charter.requires_signatures() {
                return Err(untrusted(
                    "signatures are required, but it is missing or names no administrator",
                ));
            }
            Ok(charter)
        });
        vetted.map_err(|cause| {
            let (name, kind) = (self.namespace.as_str(), cause.kind());
            let message = format!(
                "the agents and policies of the namespace {name:?} cannot be trusted: {cause}"
            );
            Error::new(
                if kind == ErrorKind::Corrupt { ErrorKind::Untrusted } else { kind },
                message,
            )
        })
    }

    fn adopt(&self, entry: Entry) -> Result<()> {
        let mut adopted = Ok(());
        self.trust.known.send_modify(|(charter, known)| {
            let is_first = known.revision == 0 && !charter.requires_signatures();
            if is_first
                || entry.revision > known.revision && entry.value != known.value
                || entry.revision == 0
            {
                adopted = self
                    .vet(&entry, charter)
                    .map(|next| (*charter, *known) = (Arc::new(next), entry));
            }
        });
        adopted
    }

    /// A charter that cannot be trusted is passed over, and the last good one stays in force. One
    /// that needs a newer release is an error, since it may forbid what that one allows.
    pub async fn refresh_charter(&self) -> Result<()> {
        match self.adopt(self.lasting.get(CHARTER_KEY).await?) {
            Err(cause) if cause.kind() == ErrorKind::Untrusted => {
                tracing::warn!("{cause}; keeping the last good ones")
            }
            adopted => adopted?,
        }
        Ok(())
    }

    async fn found(&self) -> Result<()> {
        let Some(signer) = &self.signer else { return Ok(()) };
        self.amend_charter(None, |charter, now| charter.found(signer.key, now.at)).await?;
        let mut entry = self.lasting.get_surely(CONFIG_KEY).await?;
        while let Some(config) =
            decode_config(&entry)?.and_then(|config| config.requiring_signatures())
        {
            match self
                .lasting
                .swap(CONFIG_KEY, entry.revision, None, &codec::encode(&config))
                .await?
            {
                Swap::Won(_) => break,
                Swap::Lost(found) => entry = found,
            }
        }
        Ok(())
    }

    /// Applies `change` until that sticks. `successor` signs if the change makes it the administrator.
    ///
    /// A record that cannot be trusted is replaced, starting from the last good one, or from nothing.
    pub async fn amend_charter(
        &self,
        successor: Option<&SigningKey>,
        change: impl Fn(&mut Charter, &Moment) -> Result<()>,
    ) -> Result<Arc<Charter>> {
        let (mut contention, namespace) = (Contention::new(self), self.namespace.as_str());
        let secrets = || self.signer.iter().map(|signer| &signer.secret).chain(successor);
        loop {
            let entry = self.lasting.get_surely(CHARTER_KEY).await?;
            let is_bad = match self.adopt(entry.clone()) {
                Err(cause) if cause.kind() == ErrorKind::Untrusted => true,
                adopted => adopted.map(|()| false)?,
            };
            let (known, now) =
                (self.charter(), Moment { ends: self.ends().await?, at: self.now() });
            let next = known.amended(
                self.signer.as_ref().map(|signer| signer.key),
                (&now, self.config().retention_ms.get()),
                is_bad,
                |charter| change(charter, &now),
            )?;
            let Some(next) = next else { return Ok(known) };
            let mut value = codec::encode(&next);
            if value.len() + SEAL_BYTES_MAX + HEADER_ROOM > self.message_limit() {
                let message = "the agents and policies would not fit in one message; raise the broker's max_payload";
                return Err(Error::new(ErrorKind::TooLarge, message));
            }
            let administers = |secret: &&SigningKey| {
                next.administrator().is_some_and(|key| key.0 == secret.verifying_key().to_bytes())
            };
            if let Some(secret) = secrets().find(administers) {
                let leaf = Leaf::new(namespace, CHARTER_KEY, NOTHING, &value);
                value = seal::sign(secret, now.at, &[leaf])
                    .first()
                    .map_or(value.clone(), |seal| seal.seal(&value));
            }
            self.vet(&Entry { revision: 0, value: Some(value.clone()) }, &known)?;
            if let Swap::Won(revision) =
                self.lasting.swap(CHARTER_KEY, entry.revision, None, &value).await?
            {
                self.adopt(Entry { revision, value: Some(value) })?;
                return Ok(self.charter());
            }
            if !contention.pause().await {
                return Err(Error::new(
                    ErrorKind::Unavailable,
                    "others keep changing the agents and policies; try again",
                ));
            }
        }
    }

    /// Checks a schema and stores it. Returns its name.
    pub async fn put_schema(&self, text: &Payload) -> Result<String> {
        text.check_size(
            "schema",
            SCHEMA_BYTES_MAX.min(self.message_limit().saturating_sub(HEADER_ROOM)),
        )?;
        Schema::compile(text)?;
        let (name, value) =
            (schema::name(text.as_bytes()), Bytes::copy_from_slice(text.as_bytes()));
        let mut found = self.lasting.get(&schema::key(&name)).await?;
        while found.value.as_ref() != Some(&value)
            && let Swap::Lost(entry) =
                self.lasting.swap(&schema::key(&name), found.revision, None, &value).await?
        {
            found = entry;
        }
        Ok(name)
    }

    pub async fn read_schema(&self, name: &str) -> Result<Payload> {
        let plain = name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
        let entry = if plain {
            self.lasting.get_surely(&schema::key(name)).await?
        } else {
            Entry::default()
        };
        schema::open(name, entry.value.as_ref())
    }

    pub async fn schema(&self, name: &str) -> Result<Arc<Schema>> {
        if let Some(kept) = self.trust.schemas.get(name) {
            return Ok(kept.clone());
        }
        let schema = Arc::new(Schema::compile(&self.read_schema(name).await?)?);
        if self.trust.schemas.len() >= SCHEMAS_KEPT {
            self.trust.schemas.clear();
        }
        self.trust.schemas.insert(name.to_owned(), schema.clone());
        Ok(schema)
    }
}

async fn follow(store: Weak<Store>, mut notices: Notices) {
    loop {
        let notice = notices.after(0).await;
        let Some(store) = store.upgrade() else { return };
        // Anyone can send a notice, so only a signed one is taken at its word, and never its revision.
        store.trust.known.send_modify(|(charter, known)| {
            if charter.requires_signatures()
                && let Ok(next) = store.vet(&notice, charter)
            {
                (*charter, known.value) = (Arc::new(next), notice.value);
            }
        });
        _ = store.refresh_charter().await;
    }
}
