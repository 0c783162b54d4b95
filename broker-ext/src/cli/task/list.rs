//! `fencepost task list`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use fencepost_client::{Client, ErrorKind, List, Task};
use futures::StreamExt;

use super::filter::Filter;
use super::view;
use crate::cli::output::table::Pages;
use crate::cli::{Global, agent, duration, output};

const PAGE_ROWS: usize = 500;
const HEADER: [&str; 5] = ["ID", "STATE", "ATTEMPTS", "AGE", "ERROR"];
const SIGNED_HEADER: [&str; 7] = ["ID", "STATE", "ATTEMPTS", "AGE", "SENDER", "SIGNER", "ERROR"];

pub async fn run(filter: Filter, global: &Global) -> Result<ExitCode> {
    let client = global.connection.connect().await?;
    print_list(&client, filter.list(&client), global).await
}

pub async fn print_list(client: &Client, list: List, global: &Global) -> Result<ExitCode> {
    match global.json || client.agents().await?.is_empty() {
        true => print_rows(client, list, global, HEADER, row).await,
        false => print_rows(client, list, global, SIGNED_HEADER, signed_row).await,
    }
}

async fn print_rows<const N: usize>(
    client: &Client,
    list: List,
    global: &Global,
    header: [&str; N],
    row: fn(&Task) -> [String; N],
) -> Result<ExitCode> {
    let mut tasks = if global.json { list } else { list.without_content() }.stream();
    let (mut pages, mut rows) = (Pages::new(), vec![header.map(String::from)]);
    let mut matched = false;
    while !output::stdout_is_closed()
        && let Some(task) = tasks.next().await
    {
        match task {
            Ok(task) if global.json => output::print_json(&task)?,
            Ok(task) => {
                if rows.len() == PAGE_ROWS {
                    output::print(pages.render(rows.drain(..)))?;
                }
                rows.push(row(&task));
                matched = true;
            }
            Err(cause) if matches!(cause.kind(), ErrorKind::Corrupt | ErrorKind::Unsupported) => {
                output::note(format!("warning: skipping a record: {cause}"));
            }
            Err(cause) => return Err(cause.into()),
        }
    }
    if matched {
        output::print(pages.render(rows))?;
    } else if !global.json {
        output::note(format!("no task matches in the namespace {}", client.namespace().name));
    }
    Ok(ExitCode::SUCCESS)
}

fn signed_row(task: &Task) -> [String; 7] {
    let [id, state, attempts, age, gist] = row(task);
    let [sender, signer] =
        [&task.sender, &task.signer].map(|who| who.as_ref().map_or("-".to_owned(), agent::signer));
    [id, state, attempts, age, sender, signer, gist]
}

fn row(task: &Task) -> [String; 5] {
    let age = task.submitted_at.elapsed().unwrap_or_default();
    [
        task.id.to_string(),
        task.state.to_string(),
        format!("{}/{}", task.attempts, task.max_attempts),
        duration::rough(age.max(Duration::from_secs(1))),
        view::gist(task),
    ]
}
