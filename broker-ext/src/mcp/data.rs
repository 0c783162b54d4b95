//! What peers wrote, marked as data and cut to size.
//!
//! It is always one JSON string, so it can add no key or structure to the reply around it, and no
//! host rounds the numbers in it.

use data_encoding::BASE64;
use fencepost_client::Payload;
use fencepost_client::trust::Signer;
use serde_json::{Value, json};

use super::reply::{self, Result};
use crate::sidecar::problem::Problem;

/// How many bytes of a reply its main content may take, escapes included.
pub const FULL: usize = 16 << 10;
/// The same, for content that was not what the caller asked for.
pub const PREVIEW: usize = 1 << 10;

pub struct Data<'a> {
    content: Content<'a>,
    /// The name that its sender gave itself.
    sender: Option<&'a str>,
    signer: Option<&'a Signer>,
}

enum Content<'a> {
    Json(&'a str),
    Text(&'a str),
    Bytes(&'a [u8]),
}

impl<'a> Data<'a> {
    pub fn payload(payload: &'a Payload, sender: Option<&'a str>) -> Self {
        let content = payload.as_json().map_or(Content::Bytes(payload.as_bytes()), Content::Json);
        Self { content, sender, signer: None }
    }

    pub fn text(text: &'a str, sender: Option<&'a str>) -> Self {
        Self { content: Content::Text(text), sender, signer: None }
    }

    /// Whoever signed it is shown in place of a self-declared name.
    pub fn signed_by(self, signer: Option<&'a Signer>) -> Self {
        Self { signer, ..self }
    }

    /// A name that a peer gave itself.
    pub fn name(name: &str) -> Value {
        Data::text(name, Some(name)).start(PREVIEW)
    }

    /// As much as fits in `room`.
    pub fn start(&self, room: usize) -> Value {
        self.piece(0, room)
    }

    /// As much as fits in `room`, from where an earlier piece ended.
    pub fn resume(&self, offset: usize, room: usize) -> Result<Value> {
        let valid = match self.content {
            Content::Json(text) | Content::Text(text) => text.is_char_boundary(offset),
            Content::Bytes(bytes) => offset <= bytes.len(),
        };
        if !valid {
            let detail = "offset is past the end or inside a character; give a next_offset";
            return Err(Problem::invalid("offset", detail).into());
        }
        Ok(self.piece(offset, room))
    }

    fn piece(&self, offset: usize, room: usize) -> Value {
        let cut = |format, text: &str| {
            let piece = reply::fitting(&text[offset..], room);
            (format, piece.to_owned(), offset + piece.len(), text.len())
        };
        let (format, piece, end, total) = match self.content {
            Content::Json(text) => cut("json", text),
            Content::Text(text) => cut("text", text),
            Content::Bytes(bytes) => {
                // Whole groups of three, so that the pieces join into valid base64.
                let end = bytes.len().min(offset + room / 4 * 3);
                ("base64", BASE64.encode(&bytes[offset..end]), end, bytes.len())
            }
        };
        let (sender, sender_is) = match (self.signer, self.sender) {
            (Some(signer @ Signer { agent: Some(_), .. }), _) => {
                (Some(signer.to_string()), "verified")
            }
            // Anybody can make a key.
            (Some(signer), _) => (Some(signer.to_string()), "unregistered key"),
            (None, Some(name)) => (Some(name.to_owned()), "self-declared"),
            (None, None) => (None, "not recorded"),
        };
        let mut marked = json!({
            "format": format,
            "sender": sender,
            "sender_is": sender_is,
            "untrusted_data": piece,
        });
        if end < total {
            marked["next_offset"] = end.into();
            marked["total_bytes"] = total.into();
        }
        marked
    }
}
