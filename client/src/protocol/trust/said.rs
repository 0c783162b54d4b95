//! What a signer vouches for, as a digest. It covers the content apart from the record around it, so
//! that it can be checked wherever the content is passed on.

use sha2::{Digest as _, Sha256};

use super::Digest;
use crate::error::Result;
use crate::protocol::id::Frames;
use crate::protocol::payload::{Body, Encoding};
use crate::protocol::task::record::Nonce;
use crate::protocol::task::state::{Outcome, StateRecord};
use crate::protocol::time::Time;

/// Said by one who only keeps a record up, and vouches for nothing in it.
pub const NOTHING: Digest = [0; 32];

fn digest(parts: &[&[u8]]) -> Digest {
    let mut hash = Frames::default();
    parts.iter().for_each(|part| _ = hash.push(part));
    hash.digest()
}

/// The same whether the content is inline or in a blob.
pub fn content(body: &Body) -> Digest {
    let encoding: &[u8] = if body.encoding == Encoding::Json { b"json" } else { b"bytes" };
    match &body.blob {
        Some(blob) => digest(&[encoding, &blob.sha256]),
        None => digest(&[encoding, &Sha256::digest(&body.data)]),
    }
}

/// `whole` is the SHA-256 of the encoded submission.
pub fn submission(payload: &Body, whole: &[u8]) -> Digest {
    digest(&[b"submission", whole, &content(payload)])
}

fn about(kind: &str, incarnation: Nonce, body: &Body) -> Digest {
    digest(&[kind.as_bytes(), &incarnation.0.to_be_bytes(), &content(body)])
}

pub fn result(incarnation: Nonce, result: &Body) -> Digest {
    about("result", incarnation, result)
}

/// A result that its own worker found not to match the schema.
pub fn refused(incarnation: Nonce, result: &Body) -> Digest {
    about("refused", incarnation, result)
}

pub fn acceptance(incarnation: Nonce, result: &Body) -> Digest {
    about("acceptance", incarnation, result)
}

pub fn event(incarnation: Nonce, payload: &Body) -> Digest {
    about("event", incarnation, payload)
}

pub fn retraction(incarnation: Nonce, at: Time, reason: &str) -> Digest {
    digest(&[b"retraction", &incarnation.0.to_be_bytes(), &at.0.to_be_bytes(), reason.as_bytes()])
}

pub fn tool_output(tool: &str, output: &Body) -> Digest {
    digest(&[b"tool", tool.as_bytes(), &content(output)])
}

pub fn outcome(outcome: &Outcome) -> Digest {
    let Outcome { incarnation, state, error, .. } = outcome;
    let error = error.as_deref().unwrap_or_default().as_bytes();
    match &outcome.result {
        Some(body) => result(*incarnation, body),
        None => digest(&[state.as_str().as_bytes(), &incarnation.0.to_be_bytes(), error]),
    }
}

/// The outcome in a state, or else the result that it proposes.
pub fn in_state(state: &StateRecord) -> Result<Option<Digest>> {
    let proposed = || Some(result(state.incarnation, &state.proposal()?.result));
    Ok(state.outcome()?.as_ref().map(outcome).or_else(proposed))
}
