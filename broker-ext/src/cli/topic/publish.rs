//! `fencepost topic publish`

use std::process::ExitCode;

use anyhow::Result;
use fencepost_client::topic::{EventStatus, Published};
use fencepost_client::{Client, ErrorKind, Payload};
use serde::Serialize;
use serde_json::json;

use super::event::{Wait, print_groups};
use super::{lines, reword};
use crate::cli::optional::With;
use crate::cli::{Global, output, payloads, trace_context};

#[derive(clap::Args)]
#[command(mut_args = reword("TOPIC", "Words joined by dots, such as order.paid"))]
#[command(mut_arg("wait", |arg| arg.conflicts_with("lines")))]
#[command(mut_arg("group", |arg| arg.requires("wait").conflicts_with("lines")))]
pub struct Publish {
    #[command(flatten)]
    pub payloads: payloads::Args,
    #[command(flatten)]
    wait: Wait,
}

#[derive(Serialize)]
struct Awaited<'a> {
    #[serde(flatten)]
    status: &'a EventStatus,
    duplicate: bool,
}

pub async fn run(args: Publish, global: &Global) -> Result<ExitCode> {
    let source = args.payloads.open().await?;
    let client = global.connection.connect().await?;
    if args.payloads.lines {
        return lines::run(&args, &client, source, global.json).await;
    }
    for name in &args.wait.group {
        // A name that no group could have must be refused before anything is stored.
        if let Err(cause) = client.group_tasks(name).await
            && cause.kind() != ErrorKind::NotFound
        {
            return Err(cause.into());
        }
    }
    let checked = args.payloads.read_one(source, client.namespace().max_payload_bytes).await?;
    let event = args.publish(&client, checked.payload).await?;
    if args.wait.wait.is_none() || !global.json {
        print(&event, global.json)?;
    }
    if args.wait.wait.is_none() {
        return Ok(ExitCode::SUCCESS);
    }
    let status = args.wait.status(&event).await?;
    if global.json {
        output::print_json(&Awaited { status: &status, duplicate: event.is_duplicate() })?;
    } else {
        print_groups(&status)?;
    }
    args.wait.verdict(&status)
}

impl Publish {
    pub fn publish(&self, client: &Client, payload: Payload) -> fencepost_client::topic::Publish {
        let event = client.publish(&self.payloads.subject, payload).keyed_by(self.payloads.key());
        event.with(trace_context::inherited(), |event, context| event.trace_context(context))
    }
}

pub fn print(event: &Published, json: bool) -> Result<()> {
    let (id, duplicate) = (event.id(), event.is_duplicate());
    if json {
        return output::print_json(&json!({ "id": id, "duplicate": duplicate }));
    }
    output::print(format!("{id}  {}", if duplicate { "duplicate" } else { "new" }))
}
