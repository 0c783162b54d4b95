//! Writes one life's history, and keeps none of it in memory.

use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicU64, Ordering};

use fencepost_client::Result;

use super::{Call, Entry, Note, Reply, now};

pub struct Writer {
    file: File,
    calls: AtomicU64,
}

impl Writer {
    pub fn create(folder: &Path, agent: &str) -> Self {
        let path = folder.join(format!("{agent}.{}.jsonl", now()));
        let file = File::options().append(true).create_new(true).open(path).unwrap();
        Self { file, calls: AtomicU64::new(0) }
    }

    pub fn note(&self, note: Note) {
        self.write(&Entry::Note(note));
    }

    /// Records `call`, awaits `work`, and records how that ended. An error's message goes to stderr,
    /// unless it is an everyday refusal.
    pub async fn call<T>(
        &self,
        call: Call,
        work: impl IntoFuture<Output = Result<T>>,
        reply: impl FnOnce(&T) -> Reply,
    ) -> Option<T> {
        let number = self.invoke(call);
        let outcome = work.await;
        match &outcome {
            Ok(value) => self.succeed(number, reply(value)),
            Err(error) => {
                let name = format!("{:?}", error.kind());
                if let super::Outcome::Unknown(_) = super::Outcome::of_error(&name) {
                    eprintln!("{} call {number}: {error}", now());
                }
                self.fail(number, name);
            }
        }
        outcome.ok()
    }

    pub fn invoke(&self, call: Call) -> u64 {
        let number = self.calls.fetch_add(1, Ordering::Relaxed);
        self.write(&Entry::Invoke(number, call));
        number
    }

    pub fn succeed(&self, number: u64, reply: Reply) {
        self.write(&Entry::Ok(number, reply));
    }

    pub fn fail(&self, number: u64, error: String) {
        self.write(&Entry::Error(number, error));
    }

    fn write(&self, entry: &Entry) {
        let mut line = serde_json::to_vec(&(now(), entry)).unwrap();
        line.push(b'\n');
        (&self.file).write_all(&line).unwrap();
    }
}
