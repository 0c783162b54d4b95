//! Records that are written once, and keep what would otherwise be overwritten.

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::testimony::Testimony;
use crate::protocol::codec::{Entry, FORMAT_VERSION, Record};
use crate::protocol::id::TaskId;
use crate::protocol::limits::REASON_BYTES_MAX;
use crate::protocol::payload::Body;
use crate::protocol::task::history::shorten;
use crate::protocol::time::Time;

pub const ASIDE_PREFIX: &str = "aside.";

/// `aside.<revision>`: a record that was refused, in the same bucket.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AsideRecord {
    v: u32,
    pub key: String,
    pub revision: u64,
    pub at: Time,
    pub reason: String,
    pub size: usize,
    /// The record, or as much of it as fits.
    pub copy: Bytes,
}

impl Record for AsideRecord {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &[])
    }
}

impl AsideRecord {
    pub fn new(key: &str, entry: &Entry, reason: &str, room: usize, at: Time) -> Self {
        let value = entry.value.clone().unwrap_or_default();
        let (size, copy) = (value.len(), value.slice(..value.len().min(room)));
        let (key, reason) = (key.to_owned(), shorten(reason, REASON_BYTES_MAX));
        Self { v: FORMAT_VERSION, key, revision: entry.revision, at, reason, size, copy }
    }

    pub fn key(&self) -> String {
        format!("{ASIDE_PREFIX}{}", self.revision)
    }
}

/// `rejected.<id>.<fence>`: a result that a check refused. It is written before the state says so,
/// and counts only if the task's history has that rejection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RejectedRecord {
    v: u32,
    pub fence: u64,
    pub result: Body,
    pub testimony: Testimony,
    pub reason: String,
    pub at: Time,
}

impl Record for RejectedRecord {
    fn format(&self) -> (u32, &[String]) {
        (self.v, &[])
    }
}

impl RejectedRecord {
    pub fn new(fence: u64, result: Body, testimony: Testimony, reason: &str, at: Time) -> Self {
        Self {
            v: FORMAT_VERSION,
            fence,
            result,
            testimony,
            reason: shorten(reason, REASON_BYTES_MAX),
            at,
        }
    }

    pub fn key(id: &TaskId, fence: u64) -> String {
        format!("rejected.{id}.{fence}")
    }
}
