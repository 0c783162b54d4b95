//! Lends out a blocked command's slot, and learns when a command must stop for its task to wait.

use fencepost_client::run::Wait;
use fencepost_client::{Attempt, Payload, Worker};
use futures::stream::{FuturesUnordered, StreamExt};
use tokio::sync::watch;

use super::line::{Line, Saying};

/// How many commands are blocked on a child.
#[derive(Clone, Default)]
pub struct Blocked(watch::Sender<usize>);

struct Loan<'a>(&'a Blocked);

impl Blocked {
    /// Keeps the worker's free slots at `concurrency` besides theirs.
    pub async fn make_room(&self, worker: &Worker, concurrency: usize) {
        let mut count = self.0.subscribe();
        loop {
            let slots = concurrency + *count.borrow_and_update();
            // With too few files, a command's start is postponed.
            _ = super::allow_files_for(slots);
            worker.set_concurrency(slots);
            _ = count.changed().await;
        }
    }

    /// Follows what one command says, until it must stop. Returns the wait, if it is to be parked.
    pub async fn follow(&self, mut line: Line, attempt: &Attempt) -> Option<Wait> {
        let (mut waits, mut steps) = (FuturesUnordered::new(), FuturesUnordered::new());
        let (mut loan, mut park) = (None, None);
        while park.is_none() || !steps.is_empty() {
            tokio::select! {
                Some((saying, ended)) = line.said.recv() => match saying {
                    Saying::Blocked => waits.push(ended),
                    Saying::InStep => steps.push(ended),
                    Saying::Park(wait) => park = park.or(Some(wait)),
                    Saying::Progress(report) => {
                        _ = Payload::from_json(&report).and_then(|report| attempt.progress(report));
                    }
                    Saying::Over => return None,
                },
                Some(_) = waits.next() => {}
                Some(_) = steps.next() => {}
                else => std::future::pending().await,
            }
            loan = (!waits.is_empty()).then(|| loan.take().unwrap_or_else(|| self.lend()));
        }
        park
    }

    fn lend(&self) -> Loan<'_> {
        self.0.send_modify(|count| *count += 1);
        Loan(self)
    }
}

impl Drop for Loan<'_> {
    fn drop(&mut self) {
        self.0.0.send_modify(|count| *count -= 1);
    }
}
