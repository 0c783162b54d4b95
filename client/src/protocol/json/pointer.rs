//! RFC 6901 pointers into JSON text.

use std::collections::HashMap;

use serde_json::value::RawValue;

use crate::error::{Error, Result, quote};

/// The text of the value that `pointer` names within the valid JSON `text`.
pub fn select<'a>(text: &'a str, pointer: &str) -> Result<&'a str> {
    let refuse = |why: &str| Error::invalid(format!("key field {} {why}", quote(pointer)));
    let Some(path) = pointer.strip_prefix('/') else {
        return Err(refuse("must be a JSON pointer that starts with '/', such as /order/id"));
    };
    if path.split('~').skip(1).any(|after| !after.starts_with(['0', '1'])) {
        return Err(refuse("has a '~' that is not ~0 (for '~') or ~1 (for '/')"));
    }
    path.split('/').try_fold(text, |parent, token| {
        let name = token.replace("~1", "/").replace("~0", "~");
        let missing = || refuse(&format!("is missing from the payload: no {}", quote(&name)));
        child(parent, &name).map(RawValue::get).ok_or_else(missing)
    })
}

fn child<'a>(parent: &'a str, name: &str) -> Option<&'a RawValue> {
    if parent.starts_with('[') {
        let index = name.parse::<usize>().ok().filter(|index| index.to_string() == name)?;
        serde_json::from_str::<Vec<&RawValue>>(parent).ok()?.get(index).copied()
    } else {
        serde_json::from_str::<HashMap<String, &RawValue>>(parent).ok()?.remove(name)
    }
}
