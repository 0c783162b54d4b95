//! Feeds a command's stdin and collects its stdout and stderr, all at once.

use std::os::fd::AsFd;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout};
use tokio_util::sync::CancellationToken;

use super::command::{Ending, Output};
use super::tail::Tail;
use crate::diagnostics;

const TAIL_BYTES: usize = 4096;
const CHUNK_BYTES: usize = 16 * 1024;
/// The most that an unprivileged process can make a pipe hold.
const PIPE_BYTES: usize = 1024 * 1024;

pub(super) struct Pipes {
    stdin: Option<(ChildStdin, Vec<u8>)>,
    stdout: Capture,
    stderr: Relay,
}

impl Pipes {
    pub(super) fn take(child: &mut Child, input: Vec<u8>, limit: usize, quiet: bool) -> Self {
        Self {
            stdin: child.stdin.take().map(|pipe| (pipe, input)),
            stdout: Capture {
                pipe: child.stdout.take(),
                bytes: Vec::new(),
                limit,
                over_limit: false,
            },
            stderr: Relay {
                pipe: child.stderr.take(),
                tail: Tail::new(TAIL_BYTES),
                quiet,
                line: Vec::new(),
            },
        }
    }

    /// Moves bytes until every pipe is done. `closed` fires when both outputs are.
    pub(super) async fn pump(
        &mut self,
        over_limit: &CancellationToken,
        closed: &CancellationToken,
    ) {
        let feed = async {
            if let Some((mut pipe, input)) = self.stdin.take() {
                // A command may exit or close its stdin without reading.
                let _ = pipe.write_all(&input).await;
            }
        };
        let collect = async {
            tokio::join!(self.stdout.pump(over_limit), self.stderr.pump());
            closed.cancel();
        };
        tokio::join!(feed, collect);
    }

    /// Takes what the pipes still hold, so that a wait that ran out never shortens a result.
    pub(super) fn finish(mut self, ending: Ending) -> Output {
        drain(self.stdout.pipe.take(), |bytes| self.stdout.push(bytes));
        drain(self.stderr.pipe.take(), |bytes| self.stderr.tail.push(bytes));
        if let Some(sink) = diagnostics::sink() {
            self.stderr.divert(sink, true);
        }
        Output {
            ending: match ending {
                Ending::Exited(_) if self.stdout.over_limit => Ending::OverLimit,
                other => other,
            },
            stdout: self.stdout.bytes,
            stderr_tail: self.stderr.tail.text(),
        }
    }
}

struct Capture {
    pipe: Option<ChildStdout>,
    bytes: Vec<u8>,
    limit: usize,
    over_limit: bool,
}

impl Capture {
    async fn pump(&mut self, over_limit: &CancellationToken) {
        let mut chunk = vec![0; CHUNK_BYTES];
        while let Some(pipe) = &mut self.pipe {
            match pipe.read(&mut chunk).await {
                Ok(length @ 1..) => self.push(&chunk[..length]),
                _ => self.pipe = None,
            }
            if self.over_limit {
                over_limit.cancel();
                self.pipe = None;
            }
        }
    }

    fn push(&mut self, bytes: &[u8]) {
        let room = self.limit - self.bytes.len();
        self.over_limit |= bytes.len() > room;
        self.bytes.extend(&bytes[..bytes.len().min(room)]);
    }
}

struct Relay {
    pipe: Option<ChildStderr>,
    tail: Tail,
    quiet: bool,
    /// What has yet to be given to the sink, if there is one.
    line: Vec<u8>,
}

impl Relay {
    /// Gives the sink each whole line, and a long one in parts. With `is_last`, also the rest.
    fn divert(&mut self, sink: diagnostics::Sink, is_last: bool) {
        let mut given = 0;
        for line in self.line.split_inclusive(|byte| *byte == b'\n') {
            if is_last || line.ends_with(b"\n") || line.len() >= CHUNK_BYTES {
                sink("command", String::from_utf8_lossy(line).trim_end_matches(['\r', '\n']));
                given += line.len();
            }
        }
        self.line.drain(..given);
    }

    async fn pump(&mut self) {
        let mut chunk = vec![0; CHUNK_BYTES];
        let mut ours = tokio::io::stderr();
        while let Some(pipe) = &mut self.pipe {
            let Ok(length @ 1..) = pipe.read(&mut chunk).await else {
                self.pipe = None;
                return;
            };
            self.tail.push(&chunk[..length]);
            if let Some(sink) = diagnostics::sink().filter(|_| !self.quiet) {
                self.line.extend(&chunk[..length]);
                self.divert(sink, false);
            } else if !self.quiet {
                // A closed stderr of ours is no fault of the command's.
                let _ = ours.write_all(&chunk[..length]).await;
                let _ = ours.flush().await;
            }
        }
    }
}

/// Reads a non-blocking pipe until it is empty.
fn drain(pipe: Option<impl AsFd>, mut keep: impl FnMut(&[u8])) {
    let Some(pipe) = pipe else { return };
    let mut chunk = vec![0; CHUNK_BYTES];
    for _ in 0..=PIPE_BYTES / CHUNK_BYTES {
        match rustix::io::read(&pipe, &mut chunk[..]) {
            Ok(length @ 1..) => keep(&chunk[..length]),
            _ => return,
        }
    }
}
