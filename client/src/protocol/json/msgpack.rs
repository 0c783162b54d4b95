//! Turns a MessagePack value into JSON text.

use std::fmt::Write;

use rmpv::ValueRef;

use super::parser::write_string;
use crate::error::{Error, Result};
use crate::protocol::limits::NESTING_MAX;

/// The JSON text of one MessagePack value. The parser has yet to check its keys and nesting.
pub fn from_msgpack(mut bytes: &[u8]) -> Result<String> {
    // The decoder spends up to two of its levels on each of ours, and a few on the leaf.
    let value = rmpv::decode::read_value_ref_with_max_depth(&mut bytes, 2 * NESTING_MAX + 8)
        .map_err(|cause| refuse(&cause.to_string()))?;
    if !bytes.is_empty() {
        return Err(refuse(&format!("{} bytes follow the value", bytes.len())));
    }
    let mut out = String::new();
    write_value(&mut out, &value)?;
    Ok(out)
}

fn refuse(why: &str) -> Error {
    Error::invalid(format!("invalid MessagePack payload: {why}"))
}

fn write_value(out: &mut String, value: &ValueRef<'_>) -> Result<()> {
    match value {
        ValueRef::Nil => out.push_str("null"),
        ValueRef::Boolean(flag) => _ = write!(out, "{flag}"),
        ValueRef::Integer(integer) => _ = write!(out, "{integer}"),
        ValueRef::F32(single) => write_value(out, &ValueRef::F64(f64::from(*single)))?,
        ValueRef::F64(double) if double.is_finite() => _ = write!(out, "{double:?}"),
        ValueRef::F64(double) => return Err(refuse(&format!("{double} is not finite"))),
        ValueRef::String(text) => {
            write_string(out, text.as_str().ok_or_else(|| refuse("a string is not UTF-8"))?);
        }
        ValueRef::Array(items) => {
            out.push('[');
            for (index, item) in items.iter().enumerate() {
                out.push_str(if index == 0 { "" } else { "," });
                write_value(out, item)?;
            }
            out.push(']');
        }
        ValueRef::Map(members) => {
            out.push('{');
            for (index, (key, item)) in members.iter().enumerate() {
                if !matches!(key, ValueRef::String(_)) {
                    return Err(refuse("a map key is not a string"));
                }
                out.push_str(if index == 0 { "" } else { "," });
                write_value(out, key)?;
                out.push(':');
                write_value(out, item)?;
            }
            out.push('}');
        }
        ValueRef::Binary(_) | ValueRef::Ext(..) => {
            return Err(refuse("JSON has no binary or extension values; submit raw bytes instead"));
        }
    }
    Ok(())
}
