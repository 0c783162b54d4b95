//! `submit --lines`

use std::cell::{Cell, RefCell};
use std::collections::VecDeque;
use std::pin::pin;
use std::process::ExitCode;

use anyhow::{Result, bail};
use fencepost::input::Source;
use fencepost_client::{Error, ErrorKind};
use futures::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::{Semaphore, SemaphorePermit};

use super::backlog::Backlog;
use super::tally::{Count, Tally};
use super::target::{Placed, Target};
use super::{Args, reply};
use crate::cli::payloads::{PayloadLines, report_line};
use crate::cli::{Global, exit_code, inside, output};

/// The most payload in flight. A single larger one goes alone.
const IN_FLIGHT_BYTES: usize = 16 << 20;
const WAITS_IN_FLIGHT: usize = 16;

pub async fn run(args: &Args, source: Source, global: &Global) -> Result<ExitCode> {
    let client = global.connection.connect().await?;
    let lines = args.payloads.read_lines(source, client.namespace().max_payload_bytes);
    // With --wait, the share of the input that has been read says little about the time left.
    let tally = Tally::new(lines.input.total_bytes().filter(|_| !args.wait), args.wait);
    let bulk = Bulk { target: Target::new(args, client, global).await?, tally, json: global.json };
    if args.wait {
        let (mut backlog, entries) = Backlog::new()?;
        let keep = move |task| backlog.push(&task);
        let _loan = bulk.target.lend_slot().await;
        tokio::try_join!(bulk.submit(lines, keep), bulk.wait(entries))?;
    } else {
        bulk.submit(lines, |task| reply::print_submitted(&task, bulk.json)).await?;
    }
    if bulk.target.is_child() && bulk.tally.has(Count::Unsuccessful) {
        return Err(inside::for_good(&bulk.tally));
    }
    output::note(&bulk.tally);
    Ok(exit_code(bulk.tally.all_went_well()))
}

struct Bulk<'a> {
    target: Target<'a>,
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
        mut accepted: impl FnMut(Placed) -> Result<()>,
    ) -> Result<()> {
        let room = Semaphore::new(IN_FLIGHT_BYTES);
        let in_flight = RefCell::new(VecDeque::new());
        let unreadable = Cell::new(Ok(()));
        let tasks = stream::unfold(lines, |mut lines| async {
            let (number, checked) = loop {
                match lines.next().await.map_err(|cause| unreadable.set(Err(cause))).ok()?? {
                    (number, Ok(checked)) => break (number, checked),
                    (number, Err(cause)) => self.refuse(number, &cause),
                }
            };
            let bytes =
                (checked.payload.as_bytes().len() + self.target.brief.bytes()).min(IN_FLIGHT_BYTES);
            let _room = room.acquire_many(bytes as u32).await.ok()?;
            let end_offset = lines.input.consumed_bytes();
            in_flight.borrow_mut().push_back(InFlight { number, end_offset, _room });
            Some((checked, lines))
        });

        let mut replies = pin!(self.target.place_all(tasks));
        while let Some(reply) = replies.next().await {
            let Some(line) = in_flight.borrow_mut().pop_front() else { break };
            self.tally.progress.set_position(line.end_offset);
            match reply {
                Ok(task) => {
                    self.tally.add(if task.duplicate { Count::Duplicate } else { Count::New });
                    accepted(task)?;
                }
                Err(cause) if concerns_one_task(&cause) => self.refuse(line.number, &cause),
                // The line itself was checked, so the fault is in the options, or in its run.
                Err(cause) if matches!(kind(&cause), None | Some(ErrorKind::InvalidInput)) => {
                    return Err(cause);
                }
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
    async fn wait(&self, entries: impl Stream<Item = Result<Placed>>) -> Result<()> {
        let waits = entries.map_ok(async |placed| Ok((self.target.wait(&placed).await, placed)));
        let mut ended = pin!(waits.try_buffered(WAITS_IN_FLIGHT));
        while let Some((task, Placed { id, duplicate, .. })) = ended.try_next().await? {
            let succeeded = task.as_ref().is_ok_and(|task| self.target.went_well(task));
            self.tally.add(if succeeded { Count::Succeeded } else { Count::Unsuccessful });
            match task {
                Ok(task) => reply::print_finished(&task, duplicate, self.json)?,
                Err(cause) if is_final(&cause) => output::note(cause),
                Err(cause) if concerns_one_task(&cause) => {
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

fn kind(cause: &anyhow::Error) -> Option<ErrorKind> {
    cause.downcast_ref().map(Error::kind)
}

/// Whether a task's result did not pass `--check`, and it cannot be done again.
fn is_final(cause: &anyhow::Error) -> bool {
    matches!(kind(cause), Some(ErrorKind::Rejected | ErrorKind::Retracted))
        || inside::ends_for_good(&cause.to_string())
}

fn concerns_one_task(cause: &anyhow::Error) -> bool {
    use ErrorKind::{Conflict, Corrupt, NotFound, TooLarge, Unsupported};
    matches!(kind(cause), Some(TooLarge | Conflict | NotFound | Corrupt | Unsupported))
        || cause.downcast_ref().and_then(Error::field) == Some("payload")
}
