//! What the targets set beside their input. The time and the key are those of the golden files.

use std::sync::LazyLock;
use std::time::Duration;

use bytes::Bytes;
use ed25519_dalek::SigningKey;

use crate::protocol::codec::Entry;
use crate::protocol::config::Config;
use crate::protocol::id::{Key, TaskId};
use crate::protocol::layout::Namespace;
use crate::protocol::payload::{Body, IntoPayload, Payload};
use crate::protocol::run::link::Kin;
use crate::protocol::task::policy::{Policy, Wishes};
use crate::protocol::task::record::{Nonce, StoredTask, Submission};
use crate::protocol::time::Time;
use crate::protocol::trust::Digest;
use crate::protocol::trust::charter::Charter;
use crate::protocol::trust::judge::Judge;
use crate::protocol::trust::seal::{self, Leaf, Proof};

pub const NOW: Time = Time(1_800_000_000_000_000);
pub const MINUTE: Duration = Duration::from_secs(60);
pub const NAMESPACE: &str = "default";
pub const TRACEPARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

pub static SECRET: LazyLock<SigningKey> = LazyLock::new(|| SigningKey::from_bytes(&[7; 32]));

pub fn namespace() -> Namespace {
    Namespace::parse(NAMESPACE).unwrap()
}

/// The judge of a namespace that requires no signatures.
pub fn lenient() -> Judge<'static> {
    static CHARTER: LazyLock<Charter> = LazyLock::new(Charter::default);
    Judge { namespace: NAMESPACE, charter: &CHARTER, now: NOW }
}

pub fn entry(revision: u64, value: &Bytes) -> Entry {
    Entry { revision, value: Some(value.clone()) }
}

pub fn payload() -> Payload {
    1.into_payload().unwrap()
}

pub fn body() -> Body {
    Body::inline(&payload())
}

pub fn kin() -> Kin {
    Kin { id: TaskId::derive("job", &payload(), &Key::new()).unwrap(), incarnation: Nonce(7) }
}

pub fn policy() -> Policy {
    Wishes::default().settle(&Config::default()).unwrap()
}

pub fn task() -> &'static StoredTask {
    static TASK: LazyLock<StoredTask> = LazyLock::new(|| {
        StoredTask::new(Submission::new(kin(), NOW, body(), policy()), Duration::ZERO, None)
    });
    &TASK
}

pub fn proof(place: &str, said: Digest, record: &[u8]) -> Proof {
    seal::sign(&SECRET, NOW, &[Leaf::new(NAMESPACE, place, said, record)]).remove(0)
}

/// Seals a changed record afresh, so that its signature does not keep the fuzzer out.
pub fn sealed(place: &str, said: Digest, record: &[u8]) -> Bytes {
    let mut rest = record;
    let is_whole = rmpv::decode::read_value_ref(&mut rest).is_ok();
    let record = if is_whole { &record[..record.len() - rest.len()] } else { record };
    proof(place, said, record).seal(record)
}
