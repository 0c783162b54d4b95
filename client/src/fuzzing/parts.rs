//! Several records in one input.
//!
//! An input is a row of MessagePack values. A binary one stands for its content, so a part can be
//! any bytes. So can the last part, if it is no value at all.

use bytes::Bytes;
use rmpv::ValueRef;

const PARTS_MAX: usize = 16;

pub fn split(mut input: &[u8]) -> Vec<Bytes> {
    let mut parts = Vec::new();
    while !input.is_empty() && parts.len() < PARTS_MAX {
        let start = input;
        parts.push(Bytes::copy_from_slice(match rmpv::decode::read_value_ref(&mut input) {
            Ok(ValueRef::Binary(content)) => content,
            Ok(_) => &start[..start.len() - input.len()],
            Err(_) => {
                input = &[];
                start
            }
        }));
    }
    parts
}

pub fn join(parts: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Vec<u8> {
    let mut input = Vec::new();
    for part in parts {
        rmpv::encode::write_value_ref(&mut input, &ValueRef::Binary(part.as_ref())).unwrap();
    }
    input
}

/// A text input's first line, and the rest.
pub fn first_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}
