//! `topic publish --lines`

use std::collections::HashSet;
use std::pin::{Pin, pin};
use std::process::ExitCode;

use anyhow::{Result, bail};
use fencepost::input::Source;
use fencepost_client::{Client, ErrorKind};
use futures::future::join_all;
use futures::stream::{self, Peekable};
use futures::{FutureExt, Stream, StreamExt};

use super::publish::{Publish, print};
use crate::cli::payloads::{Checked, report_line};
use crate::cli::{exit_code, output};

const BATCH_LINES: usize = 256;
const BATCH_BYTES: usize = 16 << 20;

/// A line's number, and its payload or why it is refused.
type Line = (u64, Result<Checked>);

pub async fn run(args: &Publish, client: &Client, source: Source, json: bool) -> Result<ExitCode> {
    use ErrorKind::{Conflict, TooLarge, Unsupported};
    let lines = args.payloads.read_lines(source, client.namespace().max_payload_bytes);
    let lines = stream::try_unfold(lines, async |mut lines| {
        Ok(lines.next().await?.map(|line| (line, lines)))
    });
    let mut lines = pin!(lines.peekable());
    let (mut new, mut duplicate, mut refused) = (0_u64, 0_u64, 0_u64);
    while let Some(first) = lines.next().await {
        let publish = async |(number, checked): Line| match checked {
            Ok(checked) => (number, Ok(args.publish(client, checked.payload).await)),
            Err(cause) => (number, Err(cause)),
        };
        let batch = batch(first?, lines.as_mut());
        for (number, reply) in join_all(batch.into_iter().map(publish)).await {
            let cause = match reply {
                Ok(Ok(event)) => {
                    *(if event.is_duplicate() { &mut duplicate } else { &mut new }) += 1;
                    print(&event, json)?;
                    continue;
                }
                Ok(Err(cause)) if cause.field() == Some("payload") => cause.into(),
                Ok(Err(cause)) if !matches!(cause.kind(), Conflict | TooLarge | Unsupported) => {
                    bail!("stopped at line {number}: {cause}; running this again is harmless")
                }
                Ok(Err(cause)) => cause.into(),
                Err(cause) => cause,
            };
            report_line(number, cause);
            refused += 1;
        }
    }
    output::note(format!("{new} new, {duplicate} duplicate, {refused} refused"));
    Ok(exit_code(refused == 0))
}

/// `first` and the lines that are ready behind it. It ends before a repeated id, so that the
/// earlier of two such lines is the new event.
fn batch(
    first: Line,
    mut lines: Pin<&mut Peekable<impl Stream<Item = Result<Line>>>>,
) -> Vec<Line> {
    let (mut ids, mut bytes) = (HashSet::new(), 0);
    let mut fits = |(_, checked): &Line| {
        let Ok(checked) = checked else { return true };
        bytes += checked.payload.as_bytes().len();
        ids.insert(checked.id.clone()) && bytes <= BATCH_BYTES
    };
    fits(&first);
    let mut batch = vec![first];
    while batch.len() < BATCH_LINES
        && let Some(Some(Ok(line))) =
            lines.as_mut().next_if(|line| line.as_ref().is_ok_and(&mut fits)).now_or_never()
    {
        batch.push(line);
    }
    batch
}
