//! One payload a line.

use anyhow::{Result, bail};

use super::source::Source;
use super::split::{LineError, Splitter};

/// A line that isn't blank.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Line {
    /// Its number from 1, counting blank lines as an editor does.
    pub number: u64,
    /// Its text without the line end, or why it can't be read.
    pub text: Result<String, LineError>,
}

/// Streams an input's lines, holding one at a time.
///
/// LF, CRLF and CR end a line. U+0085, U+2028 and U+2029 don't.
#[derive(Debug)]
pub struct Lines {
    splitter: Splitter,
    limit_bytes: usize,
    /// Whether anything has been returned yet, be it a line or an error.
    reported: bool,
}

impl Lines {
    /// Reads lines of up to `limit_bytes` each, measured as UTF-8.
    pub fn new(source: Source, limit_bytes: usize) -> Self {
        Self { splitter: Splitter::new(source), limit_bytes, reported: false }
    }

    /// The next line, or `None` at the end. Reading goes on after a bad line.
    ///
    /// An error concerns the whole input: it is unreadable, empty, or not text.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no input.
    pub async fn next(&mut self) -> Result<Option<Line>> {
        let text = loop {
            match self.splitter.next(self.limit_bytes).await.transpose() {
                Some(Ok(Ok(text))) if text.trim_ascii().is_empty() => {}
                other => break other,
            }
        };
        let first = !std::mem::replace(&mut self.reported, true);
        if first && text.is_none() {
            bail!("{} is empty: give one JSON value a line", self.name());
        }
        let number = self.splitter.number;
        Ok(text.transpose()?.map(|text| Line { number, text }))
    }

    /// What to call the input in a message.
    pub fn name(&self) -> &str {
        self.splitter.source.name()
    }

    /// The input's size, unless it is a pipe or a terminal.
    pub fn total_bytes(&self) -> Option<u64> {
        self.splitter.source.total_bytes
    }

    /// How much of [`total_bytes`](Self::total_bytes) the lines so far took up.
    pub fn consumed_bytes(&self) -> u64 {
        self.splitter.consumed_bytes()
    }
}
