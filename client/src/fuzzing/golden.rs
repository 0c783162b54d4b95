//! The golden files, as seeds. They are read at run time, since some lie outside this crate.

use std::path::Path;

use bytes::Bytes;
use data_encoding::{BASE64, HEXLOWER};
use serde_json::Value;

pub const BACKUP: &str = "../integration-tests/tests/client/backup/golden.fpb";
const EXPORT: &str = "../integration-tests/tests/client/trust/export.jsonl";

pub fn file(path: &str) -> Vec<u8> {
    std::fs::read(Path::new(env!("CARGO_MANIFEST_DIR")).join(path)).expect(path)
}

fn lines_of(path: &str) -> Vec<String> {
    String::from_utf8(file(path)).unwrap().lines().map(str::to_owned).collect()
}

/// The lines of a file under `protocol`.
pub fn lines(name: &str) -> Vec<String> {
    lines_of(&format!("src/protocol/{name}"))
}

pub fn unhex(text: &str) -> Option<Bytes> {
    HEXLOWER.decode(text.as_bytes()).ok().map(Bytes::from)
}

/// The record of a file that has one, over several lines.
pub fn record(name: &str) -> Bytes {
    unhex(&lines(name).concat()).expect(name)
}

/// The records of a file that has one to a line.
pub fn records(name: &str) -> Vec<Bytes> {
    lines(name).iter().filter_map(|line| unhex(line)).collect()
}

pub fn export() -> Vec<String> {
    lines_of(EXPORT)
}

/// What the export's lines hold under this name, in base64.
pub fn exported(name: &str) -> Vec<Bytes> {
    let field = |line: &String| {
        let line: Value = serde_json::from_str(line).unwrap();
        Some(BASE64.decode(line[name].as_str()?.as_bytes()).unwrap().into())
    };
    export().iter().filter_map(field).collect()
}
