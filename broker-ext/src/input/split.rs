//! Cuts an input into clean lines of bounded length.

use std::fmt;

use anyhow::{Result, anyhow};

use super::encoding::{CTRL_Z, Encoding};
use super::source::Source;

const BOM: &[u8] = "\u{feff}".as_bytes();
/// Room for the marks that are stripped from a line before its length counts.
const MARK_BYTES: usize = 16;

/// Why one line can't be read. The message leaves the line's number to the caller.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum LineError {
    /// The line is longer than the limit.
    TooLong {
        /// The limit.
        limit_bytes: usize,
    },
    /// The line isn't text in the input's encoding. This says what it is instead.
    Encoding(String),
}

impl fmt::Display for LineError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::TooLong { limit_bytes } => write!(
                f,
                "longer than the limit of {limit_bytes} bytes: put one smaller payload on each line"
            ),
            Self::Encoding(cause) => f.write_str(cause),
        }
    }
}

impl std::error::Error for LineError {}

#[derive(Debug)]
pub(super) struct Splitter {
    pub source: Source,
    /// The number of the line last returned.
    pub number: u64,
    encoding: Option<Encoding>,
    /// Bytes read and not yet decoded.
    raw: Vec<u8>,
    read_bytes: u64,
    /// The decoded chunk, the size it had as read, and how much of it is used up.
    chunk: Vec<u8>,
    chunk_raw_bytes: usize,
    position: usize,
    line: Vec<u8>,
    after_cr: bool,
    /// Set for the rest of a line that was already reported as too long.
    skipping: bool,
    at_end: bool,
}

impl Splitter {
    pub(super) fn new(source: Source) -> Self {
        Self {
            source,
            number: 0,
            encoding: None,
            raw: Vec::new(),
            read_bytes: 0,
            chunk: Vec::new(),
            chunk_raw_bytes: 0,
            position: 0,
            line: Vec::new(),
            after_cr: false,
            skipping: false,
            at_end: false,
        }
    }

    pub(super) fn consumed_bytes(&self) -> u64 {
        let unused = (self.chunk.len() - self.position) as u64;
        let unused_raw =
            (unused * self.chunk_raw_bytes as u64).checked_div(self.chunk.len() as u64);
        self.read_bytes - unused_raw.unwrap_or(0)
    }

    /// The next line, blank or not. One that is too long is reported without
    /// waiting for its end. Cancel safe.
    pub(super) async fn next(&mut self, limit: usize) -> Result<Option<Result<String, LineError>>> {
        loop {
            let rest = &self.chunk[self.position..];
            let Some(&first) = rest.first() else {
                if self.at_end {
                    return Ok((!self.line.is_empty()).then(|| self.take_line(limit)));
                }
                self.fill().await?;
                continue;
            };
            if std::mem::take(&mut self.after_cr) && first == b'\n' {
                self.position += 1;
                continue;
            }

            let end = memchr::memchr2(b'\n', b'\r', rest);
            let part = &rest[..end.unwrap_or(rest.len())];
            self.after_cr = end.is_some_and(|end| rest[end] == b'\r');
            self.position += part.len() + usize::from(end.is_some());
            if self.skipping {
                self.skipping = end.is_none();
            } else if self.line.len() + part.len() > limit.saturating_add(MARK_BYTES) {
                self.skipping = end.is_none();
                self.line = Vec::new();
                self.number += 1;
                return Ok(Some(Err(LineError::TooLong { limit_bytes: limit })));
            } else {
                self.line.extend_from_slice(part);
                if end.is_some() {
                    return Ok(Some(self.take_line(limit)));
                }
            }
        }
    }

    async fn fill(&mut self) -> Result<()> {
        match self.source.chunk().await? {
            Some(bytes) => {
                self.read_bytes += bytes.len() as u64;
                self.raw.extend(bytes);
            }
            None => self.at_end = true,
        }
        let encoding = match self.encoding {
            Some(encoding) => encoding,
            None if !self.at_end && !Encoding::can_detect(&self.raw) => return Ok(()),
            None => Encoding::detect(&self.raw).map_err(|what| {
                self.at_end = true;
                anyhow!("{}, line 1: found {what}", self.source.name())
            })?,
        };
        self.encoding = Some(encoding);
        self.chunk_raw_bytes = self.raw.len();
        self.chunk = encoding.decode(&mut self.raw, self.at_end);
        self.position = 0;
        Ok(())
    }

    fn take_line(&mut self, limit: usize) -> Result<String, LineError> {
        self.number += 1;
        let mut line = std::mem::take(&mut self.line);
        strip_marks(&mut line);
        if line.len() > limit {
            return Err(LineError::TooLong { limit_bytes: limit });
        }
        let (line, offset) = match String::from_utf8(line) {
            Ok(text) => match memchr::memchr(0, text.as_bytes()) {
                None => return Ok(text),
                Some(offset) => (text.into_bytes(), offset),
            },
            Err(error) => {
                let offset = error.utf8_error().valid_up_to();
                (error.into_bytes(), offset)
            }
        };
        Err(LineError::Encoding(self.diagnose(&line, offset)))
    }

    /// Names the likely cause of the bad byte at `offset`.
    fn diagnose(&self, line: &[u8], offset: usize) -> String {
        let column = String::from_utf8_lossy(&line[..offset]).chars().count() + 1;
        let byte = line[offset];
        if self.encoding != Some(Encoding::Utf8) {
            return format!(
                "invalid UTF-16 at column {column}: the input is cut short, damaged or not text"
            );
        }
        match Encoding::detect(line) {
            Err(what) => format!("found {what}"),
            Ok(Encoding::Utf16Le | Encoding::Utf16Be) => {
                "found UTF-16 text among UTF-8: save the whole input as UTF-8".to_owned()
            }
            Ok(Encoding::Utf8) if byte == 0 => {
                format!("a NUL byte at column {column}: the input is binary or mixes encodings")
            }
            Ok(Encoding::Utf8) => format!(
                "invalid UTF-8 (byte {byte:#04X} at column {column}), perhaps Windows-1252 or \
                 Latin-1: save it as UTF-8"
            ),
        }
    }
}

/// Removes what marks the start and end of a file, also where files were joined.
fn strip_marks(line: &mut Vec<u8>) {
    while line.pop_if(|last| *last == CTRL_Z).is_some() {}
    let mut rest = &line[..];
    while let Some(shorter) = rest.strip_prefix(BOM).or(rest.strip_prefix(&[CTRL_Z])) {
        rest = shorter;
    }
    line.drain(..line.len() - rest.len());
}
