//! `submit --lines`

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::pin;
use std::process::ExitCode;

use anyhow::{Result, bail};
use fencepost::input::Source;
use fencepost_client::{Client, ErrorKind, State, Submitted};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::backlog::{Backlog, Entry};
use super::tally::{Count, Tally};
use super::{Args, reply};
use crate::cli::payloads::{PayloadLines, report_line};
use crate::cli::{Global, exit_code, output};

/// The most payload in flight. A single larger one goes alone.
const IN_FLIGHT_BYTES: usize = 16 << 20;
const WAITS_IN_FLIGHT: usize = 16;

pub async fn run(args: &Args, source: Source, global: &Global) -> Result<ExitCode> {
    let client = global.connection.connect().await?;
    let lines = args.payloads.read_lines(source, client.namespace().max_payload_bytes);
    // With --wait, the share of the input that has been read says little about the time left.
    let tally = Tally::new(lines.input.total_bytes().filter(|_| !args.wait), args.wait);
    let bulk = Bulk { args, client, tally, json: global.json };
    if args.wait {
        let (mut backlog, entries) = Backlog::new()?;
        let keep = move |task: Submitted| backlog.push(&(task.id().clone(), task.is_duplicate()));
        tokio::try_join!(bulk.submit(lines, keep), bulk.wait(entries))?;
    } else {
        bulk.submit(lines, |task| reply::print_submitted(&task, bulk.json)).await?;
    }
    output::note(&bulk.tally);
    Ok(exit_code(bulk.tally.all_went_well()))
}

struct Bulk<'a> {
    args: &'a Args,
    client: Client,
    tally: Tally,
    json: bool,
}

/// A line whose reply is still to come.
struct InFlight<'a> {
    number: u64,
    end_offset: u64,
    _room: SemaphorePermit<'a>,
}

impl Bulk<'_> {
    /// Submits every good line, and hands on the replies in order.
    async fn submit(
        &self,
        lines: PayloadLines<'_>,
        mut accepted: impl FnMut(Submitted) -> Result<()>,
    ) -> Result<()> {
        let room = Semaphore::new(IN_FLIGHT_BYTES);
        let in_flight = RefCell::new(VecDeque::new());
        let unreadable = Cell::new(Ok(()));
        let tasks = stream::unfold(lines, |mut lines| async {
            let (number, payload) = loop {
                match lines.next().await.map_err(|cause| unreadable.set(Err(cause))).ok()?? {
                    (number, Ok(checked)) => break (number, checked.payload),
                    (number, Err(cause)) => self.refuse(number, &cause),
                }
            };
            let bytes = payload.as_bytes().len().min(IN_FLIGHT_BYTES);
            let _room = room.acquire_many(bytes as u32).await.ok()?;
            let end_offset = lines.input.consumed_bytes();
            in_flight.borrow_mut().push_back(InFlight { number, end_offset, _room });
            Some((self.args.prepare(&self.client, payload), lines))
        });

        let mut replies = pin!(self.client.submit_all(tasks));
        while let Some(reply) = replies.next().await {
            let Some(line) = in_flight.borrow_mut().pop_front() else { break };
            self.tally.progress.set_position(line.end_offset);
            match reply {
                Ok(task) => {
                    self.tally.add(if task.is_duplicate() { Count::Duplicate } else { Count::New });
                    accepted(task)?;
                }
                Err(cause) if concerns_one_task(cause.kind()) => self.refuse(line.number, &cause),
                // The line itself was checked, so the fault is in the options.
                Err(cause) if cause.kind() == ErrorKind::InvalidInput => return Err(cause.into()),
                Err(cause) => bail!(
                    "stopped at line {} ({}): {cause}; running this again is harmless",
                    line.number,
                    self.tally
                ),
            }
        }
        unreadable.replace(Ok(()))
    }

    /// Prints each task once it and those before it have ended.
    async fn wait(&self, entries: impl Stream<Item = Result<Entry>>) -> Result<()> {
        let waits = entries.map_ok(async |(id, duplicate)| {
            Ok((self.client.task(&id)?.wait().await, id, duplicate))
        });
        let mut ended = pin!(waits.try_buffered(WAITS_IN_FLIGHT));
        while let Some((task, id, duplicate)) = ended.try_next().await? {
            let succeeded = task.as_ref().is_ok_and(|task| task.state == State::Succeeded);
            self.tally.add(if succeeded { Count::Succeeded } else { Count::Unsuccessful });
            match task {
                Ok(task) => reply::print_finished(&task, duplicate, self.json)?,
                Err(cause) if concerns_one_task(cause.kind()) => {
                    output::note(format!("cannot wait for {id}: {cause}"));
                }
                Err(cause) => {
                    bail!("cannot wait for {id}: {cause}; running this again is harmless")
                }
            }
        }
        Ok(())
    }

    fn refuse(&self, number: u64, cause: &dyn std::fmt::Display) {
        report_line(number, cause);
        self.tally.add(Count::Refused);
    }
}

fn concerns_one_task(kind: ErrorKind) -> bool {
    use ErrorKind::{Conflict, Corrupt, NotFound, TooLarge, Unsupported};
    matches!(kind, TooLarge | Conflict | NotFound | Corrupt | Unsupported)
}
