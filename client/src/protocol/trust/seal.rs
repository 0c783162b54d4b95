//! Signatures. A seal follows a record's map in its value, and as a proof it can be kept elsewhere.
//!
//! One Ed25519 signature covers all the records that a process writes at the same moment, as the
//! leaves of a hash tree. Each seal holds its own path to the root, so it is checked alone.

use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use ed25519_dalek::{Signature, Signer, SigningKey, VerifyingKey};
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::key::PublicKey;
use super::{Digest, untrusted};
use crate::error::{Error, Result};
use crate::protocol::codec;
use crate::protocol::id::Frames;
use crate::protocol::time::Time;

/// The most records under one signature.
pub const BATCH_MAX: usize = 1 << PATH_MAX;
const PATH_MAX: usize = 6;
/// What is said, the record, the key, the time and the signature.
const FIXED_BYTES: usize = 32 + 32 + 32 + 8 + 64;
const MAGIC: &[u8; 4] = b"fps1";
const BIN16: u8 = 0xc5;
/// The most that a seal adds to a record.
pub const SEAL_BYTES_MAX: usize = 3 + FIXED_BYTES + 32 * PATH_MAX + 1 + MAGIC.len();

/// The signatures that were lately found good, so that a batch costs its reader one check.
static GOOD: [Mutex<Digest>; 256] = [const { Mutex::new([0; 32]) }; 256];

/// One thing to sign.
#[derive(Clone, Copy, Debug)]
pub struct Leaf {
    said: Digest,
    record: Digest,
    hash: Digest,
}

impl Leaf {
    /// `place` is the record's key. `said` is what its writer vouches for; see [`super::said`].
    pub fn new(namespace: &str, place: &str, said: Digest, record: &[u8]) -> Self {
        Self::of_digest(namespace, place, said, Sha256::digest(record).into())
    }

    fn of_digest(namespace: &str, place: &str, said: Digest, record: Digest) -> Self {
        let mut hash = Frames::default();
        hash.push("fencepost.leaf.1").push(namespace).push(place).push(said).push(record);
        Self { said, record, hash: hash.digest() }
    }
}

fn parent(left: &Digest, right: &Digest) -> Digest {
    let mut hash = Frames::default();
    hash.push("fencepost.node.1").push(left.min(right)).push(left.max(right));
    hash.digest()
}

fn message(at: Time, root: &Digest) -> Vec<u8> {
    [b"fencepost.seal.1".as_slice(), &at.0.to_be_bytes(), root].concat()
}

/// Signs up to [`BATCH_MAX`] leaves at once.
pub fn sign(secret: &SigningKey, at: Time, leaves: &[Leaf]) -> Vec<Proof> {
    let mut level: Vec<Digest> = leaves.iter().map(|leaf| leaf.hash).collect();
    let (mut paths, mut height) = (vec![Vec::new(); leaves.len()], 0);
    while level.len() > 1 {
        for (index, path) in paths.iter_mut().enumerate() {
            path.extend(level.get((index >> height) ^ 1).into_iter().flatten());
        }
        let join = |pair: &[Digest]| pair.get(1).map_or(pair[0], |right| parent(&pair[0], right));
        (level, height) = (level.chunks(2).map(join).collect(), height + 1);
    }
    let Some(root) = level.first() else { return Vec::new() };
    let signature = secret.sign(&message(at, root)).to_bytes();
    let (key, at) = (PublicKey::of(secret).0, at.0.to_be_bytes());
    let proof = |(leaf, path): (&Leaf, Vec<u8>)| {
        Proof([&leaf.said[..], &leaf.record, &key, &at, &signature, &path].concat().into())
    };
    leaves.iter().zip(paths).map(proof).collect()
}

/// That the holder of a key said something at some place. It means nothing until it is verified.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Bytes", into = "Bytes")]
pub struct Proof(Bytes);

impl TryFrom<Bytes> for Proof {
    type Error = Error;

    fn try_from(bytes: Bytes) -> Result<Self> {
        match bytes.len().checked_sub(FIXED_BYTES) {
            Some(path) if path % 32 == 0 && path / 32 <= PATH_MAX => Ok(Self(bytes)),
            _ => Err(codec::corrupt("a signature has the wrong length")),
        }
    }
}

impl From<Proof> for Bytes {
    fn from(proof: Proof) -> Self {
        proof.0
    }
}

impl Proof {
    fn part<const N: usize>(&self, start: usize) -> [u8; N] {
        std::array::from_fn(|index| self.0[start + index])
    }

    pub fn said(&self) -> Digest {
        self.part(0)
    }

    pub fn key(&self) -> PublicKey {
        PublicKey(self.part(64))
    }

    /// When its signer says that it signed.
    pub fn at(&self) -> Time {
        Time(u64::from_be_bytes(self.part(96)))
    }

    /// Checks the signature alone, and not whose it is.
    pub fn verify(&self, namespace: &str, place: &str) -> Result<()> {
        let leaf = Leaf::of_digest(namespace, place, self.said(), self.part(32));
        let path = self.0[FIXED_BYTES..].as_chunks().0.iter();
        let root = path.fold(leaf.hash, |node, sibling| parent(&node, sibling));
        let whole: Digest = Sha256::new()
            .chain_update(root)
            .chain_update(&self.0[64..FIXED_BYTES])
            .finalize()
            .into();
        let good = || GOOD[usize::from(whole[0])].lock().unwrap_or_else(PoisonError::into_inner);
        if *good() != whole {
            let (message, signature) =
                (message(self.at(), &root), Signature::from_bytes(&self.part(104)));
            let key = VerifyingKey::from_bytes(&self.key().0);
            key.and_then(|key| key.verify_strict(&message, &signature)).map_err(|_| {
                untrusted("its signature is forged, or was made for another record or namespace")
            })?;
            *good() = whole;
        }
        Ok(())
    }

    /// The value of a record that this seals: its map, and then this as MessagePack binary.
    pub fn seal(&self, record: &[u8]) -> Bytes {
        let size = (self.0.len() + 1 + MAGIC.len()) as u16;
        let steps = ((self.0.len() - FIXED_BYTES) / 32) as u8;
        [record, &[BIN16], &size.to_be_bytes(), &self.0, &[steps], MAGIC].concat().into()
    }
}

/// The seal on a value, verified, if it has one.
pub fn open(namespace: &str, place: &str, value: &Bytes) -> Result<Option<Proof>> {
    let Some((record, proof)) = split(value) else { return Ok(None) };
    if proof.part(32) != Digest::from(Sha256::digest(record)) {
        return Err(untrusted("it was altered after it was signed"));
    }
    proof.verify(namespace, place).map(|()| Some(proof))
}

pub fn is_sealed(value: &Bytes) -> bool {
    split(value).is_some()
}

fn split(value: &Bytes) -> Option<(&[u8], Proof)> {
    let (steps, rest) = value.strip_suffix(MAGIC)?.split_last()?;
    let start = rest.len().checked_sub(FIXED_BYTES + 32 * usize::from(*steps))?;
    let size = u16::try_from(value.len() - start).ok()?.to_be_bytes();
    let record = rest[..start].strip_suffix(&[BIN16, size[0], size[1]])?;
    // An unsigned record may end in a user's bytes, which may look like a seal.
    codec::decode_part::<IgnoredAny>(record).ok()?;
    Some((record, value.slice(start..rest.len()).try_into().ok()?))
}
