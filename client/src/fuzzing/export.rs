//! An export: the file as it is, and its lines in a file whose numbers, hashes and signature are right.

use bytes::Bytes;
use data_encoding::{BASE64, HEXLOWER};
use serde_json::Value;
use sha2::{Digest, Sha256};

use super::checks::shown;
use super::{Target, fixtures, golden};
use crate::protocol::trust::chain;
use crate::trust::verify_export;

pub static TARGET: Target = Target::new(run, seeds);

fn run(input: &[u8]) {
    verify(input);
    if let Ok(text) = str::from_utf8(input) {
        let lines = text.lines().filter(|line| !line.contains(r#""signature":"#));
        verify(&signed(lines.map(fields)));
    }
}

fn verify(file: &[u8]) {
    if let Ok(export) = verify_export(file, None, None) {
        shown(&export);
        assert_eq!(export.entries + 2, chain::lines(file).count() as u64);
        assert!(export.partly_proved <= export.proved && export.proved <= export.entries);
    }
}

/// What a line has between its number and its hash.
fn fields(line: &str) -> &str {
    let line = line.split_once(',').map_or(line, |(_, rest)| rest);
    line.rsplit_once(r#","hash":"#).map_or(line, |(rest, _)| rest)
}

/// Makes a file of the [`fields`] of a header and of entries.
pub(super) fn signed<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<u8> {
    let (mut file, mut count, mut head) = (String::new(), 0, [0; 32]);
    let mut add = |fields: &str| {
        let start = format!(r#"{{"n":{count},{fields}"#);
        head = Sha256::new().chain_update(head).chain_update(&start).finalize().into();
        file += &format!("{start},\"hash\":\"{}\"}}\n", HEXLOWER.encode(&head));
        count += 1;
        head
    };
    let mut lines = lines.peekable();
    let header = format!("{{{}}}", lines.peek().unwrap_or(&""));
    let header: Value = serde_json::from_str(&header).unwrap_or_default();
    let place = format!("export.{}", header["run"].as_str().unwrap_or_default());
    let said = lines.fold([0; 32], |_, fields| add(fields));
    let signature = Bytes::from(fixtures::proof(&place, said, b""));
    add(&format!(r#""signature":"{}""#, BASE64.encode(&signature)));
    file.into_bytes()
}

/// The [`fields`] of a header with no charter, under which any key may sign.
pub(super) fn header() -> String {
    let (namespace, run) = (fixtures::NAMESPACE, fixtures::task().id());
    let format = r#""format":"fencepost.log","version":1"#;
    format!(r#"{format},"namespace":"{namespace}","run":"{run}","truncated":false"#)
}

/// The golden file is too long for one input, so a few of its entries each get a file.
fn seeds() -> Vec<Vec<u8>> {
    let (lines, header) = (golden::export(), header());
    let entries = lines[1..lines.len() - 1].iter().step_by(4);
    let mut seeds =
        Vec::from_iter(entries.map(|it| signed([&lines[0], it].map(|it| fields(it)).into_iter())));
    seeds.push(signed([&header, r#""entry":{"kind":"failed","agent":null}"#].into_iter()));
    seeds
}
