//! JSON lines that are numbered from 0, and each end in a hash of themselves and all before them.

use data_encoding::HEXLOWER;
use serde::{Deserialize, Serialize};
use sha2::{Digest as _, Sha256};

use super::{Digest, untrusted};
use crate::error::{Error, Result, quote};

/// What a line has after the part that is hashed: `,"hash":"`, 64 digits and `"}`.
const TAIL_BYTES: usize = 9 + 64 + 2;

#[derive(Clone, Copy, Debug, Default)]
pub struct Chain {
    /// The number of the next line.
    pub next: u64,
    /// The hash of the last.
    pub head: Digest,
}

#[derive(Serialize, Deserialize)]
struct Numbered {
    n: u64,
}

impl Chain {
    fn link(&mut self, start: &[u8]) -> String {
        self.head = Sha256::new().chain_update(self.head).chain_update(start).finalize().into();
        self.next += 1;
        format!(r#","hash":"{}"}}"#, HEXLOWER.encode(&self.head))
    }

    /// The next line, with no line end. `fields` must serialize to an object that has some.
    pub fn write(&mut self, fields: &impl Serialize) -> Result<String> {
        let fields =
            serde_json::to_string(fields).map_err(|cause| Error::invalid(cause.to_string()))?;
        let start = format!(r#"{{"n":{},{}"#, self.next, &fields[1..fields.len() - 1]);
        let tail = self.link(start.as_bytes());
        Ok(start + &tail)
    }

    /// Checks that this is the next line.
    pub fn read<'a>(&mut self, line: &'a [u8]) -> Result<&'a str> {
        let text =
            str::from_utf8(line).map_err(|_| untrusted("it is damaged: it is not UTF-8 text"))?;
        let Numbered { n } = parse(text)?;
        if n != self.next {
            return Err(untrusted(format!(
                "it is number {n}, where {} is due: a line was dropped, added or moved",
                self.next
            )));
        }
        let (start, tail) = line.split_at(line.len().saturating_sub(TAIL_BYTES));
        if self.link(start).as_bytes() != tail {
            return Err(untrusted(
                "it does not match its hash: it was changed, or does not follow the line before it",
            ));
        }
        Ok(text)
    }
}

pub fn parse<'a, T: Deserialize<'a>>(line: &'a str) -> Result<T> {
    serde_json::from_str(line).map_err(|cause| {
        if cause.is_eof() {
            return untrusted("it is cut short");
        }
        // Its position would count this line as the first.
        let why = cause.to_string();
        let why = why.rsplit_once(" at line ").map_or(why.as_str(), |(why, _)| why);
        untrusted(format!("it is damaged at column {}: {}", cause.column(), quote(why)))
    })
}

/// The lines that are not blank, numbered as an editor does. LF, CRLF and CR each end one.
pub fn lines(file: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let file = file.strip_prefix("\u{feff}".as_bytes()).unwrap_or(file);
    let lines = file
        .split(|byte| *byte == b'\n')
        .flat_map(|line| line.strip_suffix(b"\r").unwrap_or(line).split(|byte| *byte == b'\r'));
    (1..).zip(lines.map(<[u8]>::trim_ascii)).filter(|(_, line)| !line.is_empty())
}
