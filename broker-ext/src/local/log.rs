//! Keeps the end of a broker's log in memory.

use std::io::{self, PipeWriter, Read};
use std::sync::{Arc, Mutex, PoisonError};
use std::thread::JoinHandle;
use std::time::Duration;

use crate::process::Tail;

const LOG_BYTES: usize = 32 * 1024;
const CAUSE_LINES: usize = 5;
const FLUSH_WAIT_MS: usize = 1000;

#[derive(Debug)]
pub(super) struct Log {
    tail: Arc<Mutex<Tail>>,
    reader: JoinHandle<()>,
}

impl Log {
    /// The log and the pipe that feeds it. It has its own thread, so that a
    /// busy runtime never makes the broker wait.
    pub(super) fn new() -> io::Result<(Self, PipeWriter)> {
        let (mut pipe, writer) = io::pipe()?;
        let tail = Arc::new(Mutex::new(Tail::new(LOG_BYTES)));
        let shared = Arc::clone(&tail);
        let reader = std::thread::Builder::new().spawn(move || {
            let mut chunk = [0; 4096];
            loop {
                match pipe.read(&mut chunk) {
                    Ok(length @ 1..) => {
                        let mut tail = shared.lock().unwrap_or_else(PoisonError::into_inner);
                        tail.push(&chunk[..length]);
                    }
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                    _ => return,
                }
            }
        })?;
        Ok((Self { tail, reader }, writer))
    }

    pub(super) fn text(&self) -> String {
        let tail = self.tail.lock().unwrap_or_else(PoisonError::into_inner);
        tail.text()
    }

    /// The last complaints of a broker that has exited, each on a new line.
    pub(super) async fn cause(&self) -> String {
        for _ in 0..FLUSH_WAIT_MS {
            if self.reader.is_finished() {
                break;
            }
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
        let text = self.text();
        let routine = |line: &str| ["[INF]", "[DBG]", "[TRC]"].iter().any(|l| line.contains(l));
        let lines: Vec<_> = text.lines().filter(|line| !routine(line)).collect();
        let last = &lines[lines.len().saturating_sub(CAUSE_LINES)..];
        last.iter().flat_map(|line| ["\n  ", line]).collect()
    }
}
