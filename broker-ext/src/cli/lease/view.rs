//! Leases and semaphores, for people.

use anyhow::Result;
use fencepost_client::ErrorKind;
use fencepost_client::lease::LeaseStatus;
use futures::StreamExt;
use futures::stream::BoxStream;

use crate::cli::output::{self, table};
use crate::cli::value::{one_line, time};

const HEADER: [&str; 6] = ["NAME", "HOLDER", "FENCE", "SINCE", "UNTIL", "WAITING"];
const PAGE_ROWS: usize = 256;

pub fn print(status: &LeaseStatus, json: bool) -> Result<()> {
    if json {
        return output::print_json(status);
    }
    output::print(table::render([HEADER.map(String::from)].into_iter().chain(rows(status))))
}

/// An unreadable record is a warning, and the listing goes on.
pub async fn list(
    leases: BoxStream<'_, fencepost_client::Result<LeaseStatus>>,
    json: bool,
) -> Result<()> {
    let (mut pages, mut layout) = (leases.chunks(PAGE_ROWS), table::Pages::new());
    let mut header = Some(HEADER.map(String::from));
    while !output::stdout_is_closed()
        && let Some(page) = pages.next().await
    {
        let mut lines = Vec::new();
        for status in page {
            match status {
                Ok(status) if json => output::print_json(&status)?,
                Ok(status) => lines.extend(header.take().into_iter().chain(rows(&status))),
                Err(why) if matches!(why.kind(), ErrorKind::Corrupt | ErrorKind::Unsupported) => {
                    output::note(format!("warning: {why}"));
                }
                Err(why) => return Err(why.into()),
            }
        }
        if !lines.is_empty() {
            output::print(layout.render(lines))?;
        }
    }
    if !json && header.is_some() {
        output::note("no leases");
    }
    Ok(())
}

/// One for each holder, or one that says that there is none.
fn rows(status: &LeaseStatus) -> Vec<[String; 6]> {
    let row = |holder: &str, fence: u64, since, until| {
        let waiting = status.waiting.to_string();
        [one_line(&status.name), one_line(holder), fence.to_string(), since, until, waiting]
    };
    if status.holders.is_empty() {
        return vec![row("(free)", status.fence, "-".to_owned(), "-".to_owned())];
    }
    let held = status.holders.iter();
    held.map(|held| row(&held.holder, held.fence, time(held.since), time(held.expires_at)))
        .collect()
}
