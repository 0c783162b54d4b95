//! The tasks that are submitted and not yet awaited, in order.
//!
//! They wait in a nameless temporary file, so that any number of them neither fills the memory nor
//! holds back further submissions.

use std::fs::File;
use std::io::{BufRead, BufReader, Write};

use anyhow::{Context, Result};
use futures::Stream;
use tempfile::NamedTempFile;
use tokio::sync::watch;

use super::target::Placed;

const TROUBLE: &str = "cannot keep the list of tasks to wait for in a temporary file; check TMPDIR";

/// The writing end. Dropping it ends the stream, after the last entry.
pub struct Backlog {
    file: File,
    written: watch::Sender<u64>,
}

impl Backlog {
    pub fn new() -> Result<(Self, impl Stream<Item = Result<Placed>>)> {
        let file = NamedTempFile::new().context(TROUBLE)?;
        let reader = BufReader::new(file.reopen().context(TROUBLE)?);
        let (written, count) = watch::channel(0);
        let entries = futures::stream::try_unfold(
            (reader, count, 0),
            async |(mut reader, mut count, read)| {
                if count.wait_for(|written| *written > read).await.is_err() {
                    return Ok(None);
                }
                let mut line = String::new();
                reader.read_line(&mut line).context(TROUBLE)?;
                Ok(Some((serde_json::from_str(&line).context(TROUBLE)?, (reader, count, read + 1))))
            },
        );
        Ok((Self { file: file.into_file(), written }, entries))
    }

    pub fn push(&mut self, entry: &Placed) -> Result<()> {
        let line = serde_json::to_string(entry)? + "\n";
        self.file.write_all(line.as_bytes()).context(TROUBLE)?;
        self.written.send_modify(|written| *written += 1);
        Ok(())
    }
}
