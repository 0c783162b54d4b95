//! The backup file: a preamble, then frames whose checksums form a chain.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::error::{Error, ErrorKind, Result};
use crate::protocol::codec::{self, corrupt};
use crate::protocol::layout::Namespace;
use crate::protocol::limits::PARTITIONS_MAX;
use crate::protocol::time::Time;

const MAGIC: &[u8; 8] = b"FPBACKUP";
const VERSION: u32 = 1;
pub const PREAMBLE_BYTES: usize = MAGIC.len() + NUMBER_BYTES;
/// A number is followed by its complement, so that damage is not taken for another length or version.
pub const NUMBER_BYTES: usize = 8;
pub const SUM_BYTES: usize = 32;
/// The largest message that a broker can be set to take, and room for the rest.
const FRAME_BYTES_MAX: u32 = 65 << 20;

/// The buckets are numbered: these two, and then the partitions.
pub const LASTING: usize = 0;
pub const BLOBS: usize = 1;
pub const FIRST_WORK: usize = 2;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Head {
    pub namespace: String,
    pub partitions: u32,
}

/// One write to a key.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Write {
    pub bucket: usize,
    pub revision: u64,
    pub at: Time,
    pub key: String,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub headers: BTreeMap<String, String>,
    pub value: Bytes,
}

/// The instant that a backup shows.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Cut {
    pub at: Time,
    /// Each bucket's last revision then. Later writes in the file don't count.
    pub ends: Vec<u64>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Frame {
    Head(Head),
    Write(Write),
    Cut(Cut),
}

impl Head {
    pub fn buckets(&self) -> usize {
        FIRST_WORK + self.partitions as usize
    }
}

/// Whether a header is part of a record. The broker's own are orders about one write.
pub fn keeps_header(name: &str, value: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || byte == b'-' || byte == b'_';
    !name.is_empty()
        && name.bytes().all(plain)
        && !name.to_ascii_lowercase().starts_with("nats-")
        && !value.contains(['\r', '\n'])
}

/// Whether a write to this key can be replayed. Only a foreign record has another.
pub fn keeps_key(key: &str) -> bool {
    key.len() <= 3072
        && !key.contains([' ', '\t', '\r', '\n', '\0'])
        && key.split('.').all(|token| !["", "*", ">"].contains(&token))
}

fn number(value: u32) -> [u8; NUMBER_BYTES] {
    (u64::from(value) << 32 | u64::from(!value)).to_be_bytes()
}

fn read_number(bytes: [u8; NUMBER_BYTES]) -> Option<u32> {
    let value = (u64::from_be_bytes(bytes) >> 32) as u32;
    (number(value) == bytes).then_some(value)
}

pub fn truncated() -> Error {
    corrupt("it is truncated")
}

pub fn damaged(why: &str) -> Error {
    corrupt(&format!("it is damaged: {why}"))
}

/// The checksum of all that came before.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chain(pub [u8; SUM_BYTES]);

impl Chain {
    /// A new file's first bytes.
    pub fn begin() -> (Self, Vec<u8>) {
        let preamble = [&MAGIC[..], &number(VERSION)].concat();
        (Self(Sha256::digest(&preamble).into()), preamble)
    }

    fn extend(&mut self, body: &[u8]) {
        self.0 = Sha256::new().chain_update(self.0).chain_update(body).finalize().into();
    }

    pub fn encode(&mut self, frame: &Frame) -> Vec<u8> {
        let body = codec::encode(frame);
        self.extend(&body);
        [&number(body.len() as u32)[..], &body, &self.0].concat()
    }
}

/// Checks a file's frames, and their order.
pub struct Decoder {
    pub chain: Chain,
    /// The last revision of each bucket. Empty until the head is read.
    revisions: Vec<u64>,
}

impl Decoder {
    /// Takes as much of the preamble as the file has.
    pub fn new(preamble: &[u8]) -> Result<Self> {
        let (magic, version) = preamble.split_at(preamble.len().min(MAGIC.len()));
        if !MAGIC.starts_with(magic) {
            return Err(corrupt("it is not a Fencepost backup, or its start is damaged"));
        }
        match read_number(version.try_into().map_err(|_| truncated())?) {
            Some(VERSION) => Ok(Self { chain: Chain::begin().0, revisions: Vec::new() }),
            Some(newer) if newer > VERSION => {
                let message = format!("it has the newer format {newer}; upgrade Fencepost");
                Err(Error::new(ErrorKind::Unsupported, message))
            }
            _ => Err(damaged("its version cannot be read")),
        }
    }

    /// How many bytes of a frame follow these first ones.
    pub fn rest(length: [u8; NUMBER_BYTES]) -> Result<usize> {
        let length = read_number(length).filter(|length| *length <= FRAME_BYTES_MAX);
        Ok(length.ok_or_else(|| damaged("a length is wrong"))? as usize + SUM_BYTES)
    }

    pub fn decode(&mut self, rest: &[u8]) -> Result<Frame> {
        let (body, sum) = rest.split_last_chunk().ok_or_else(truncated)?;
        self.chain.extend(body);
        if self.chain != Chain(*sum) {
            return Err(damaged("a checksum is wrong"));
        }
        let frame = codec::decode_part(body).map_err(|cause| damaged(&cause.to_string()))?;
        if self.admits(&frame) { Ok(frame) } else { Err(damaged("a frame is out of place")) }
    }

    fn admits(&mut self, frame: &Frame) -> bool {
        match frame {
            Frame::Head(head) => {
                let fits = self.revisions.is_empty()
                    && (1..=PARTITIONS_MAX).contains(&head.partitions)
                    && Namespace::parse(&head.namespace).is_ok();
                if fits {
                    self.revisions = vec![0; head.buckets()];
                }
                fits
            }
            Frame::Write(write) => {
                let last = self.revisions.get_mut(write.bucket);
                last.is_some_and(|last| std::mem::replace(last, write.revision) < write.revision)
                    && keeps_key(&write.key)
                    && write.headers.iter().all(|(name, value)| keeps_header(name, value))
            }
            Frame::Cut(cut) => !cut.ends.is_empty() && cut.ends.len() == self.revisions.len(),
        }
    }
}
