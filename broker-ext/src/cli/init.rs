//! `fencepost init`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use bytesize::ByteSize;
use fencepost_client::trust::PublicKey;
use fencepost_client::{Client, ErrorKind, NamespaceOptions};
use serde_json::json;

use super::confirm::{self, Confirm};
use super::optional::With;
use super::{Global, agent, duration, output};

#[derive(clap::Args)]
pub struct Args {
    /// How many brokers keep each record; three survive the loss of one [default: 1]
    #[arg(long, value_name = "N")]
    replicas: Option<u32>,
    /// How many buckets tasks are spread over; fixed at creation [default: 1]
    #[arg(long, value_name = "N")]
    partitions: Option<u32>,
    /// How long tasks are kept, and repeats recognised [default: 14d]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    retention: Option<Duration>,
    /// The largest payload or result [default: 64MiB]
    #[arg(long, value_name = "SIZE", value_parser = parse_size)]
    max_payload: Option<usize>,
    /// The size limit of each work bucket and of the object store, or `none`; new work is refused
    /// at four fifths of it [default: none]
    #[arg(long, value_name = "SIZE", value_parser = parse_limit)]
    max_bytes: Option<Limit>,
    /// Count only what a registered agent has signed; --identity becomes the administrator. This
    /// cannot be undone
    #[arg(long)]
    require_signatures: bool,
    /// At a terminal, shorten the retention or lower the replicas without asking
    #[arg(long, short = 'y')]
    yes: bool,
}

#[derive(Clone)]
struct Limit(Option<u64>);

pub async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    mind_losses(&args, global).await?;
    let options = NamespaceOptions::new()
        .with(args.replicas, NamespaceOptions::replicas)
        .with(args.partitions, NamespaceOptions::partitions)
        .with(args.retention, NamespaceOptions::retention)
        .with(args.max_payload, NamespaceOptions::max_payload_bytes)
        .with(args.max_bytes, |options, Limit(bytes)| options.max_bytes(bytes))
        .when(Some(args.require_signatures), NamespaceOptions::require_signatures);
    let turns_on = args.require_signatures && !are_required(global).await?;
    let client = global.connection.builder()?.init(options).await?;
    let (info, trust) = (client.namespace(), client.trust());
    let retention = duration::exact(info.retention);
    if global.json {
        let mut settings = json!({
            "namespace": info.name,
            "replicas": info.replicas,
            "partitions": info.partitions,
            "retention": retention,
            "max_payload_bytes": info.max_payload_bytes,
        });
        if let Some(bytes) = info.max_bytes {
            settings["max_bytes"] = bytes.into();
        }
        if let Some(key) = trust.administrator {
            settings["signatures_required"] = true.into();
            settings["administrator"] = json!(key);
            settings["serial"] = trust.serial.into();
        }
        output::print_json(&settings)?;
    } else {
        let signatures = trust.administrator.into_iter().flat_map(|key| {
            [["signatures".into(), "required".into()], ["administrator".into(), key.to_string()]]
        });
        let rows = [
            ["namespace".into(), info.name],
            ["replicas".into(), info.replicas.to_string()],
            ["partitions".into(), info.partitions.to_string()],
            ["retention".into(), retention],
            ["max payload".into(), ByteSize(info.max_payload_bytes as u64).to_string()],
        ];
        let limit = info.max_bytes.map(|bytes| ["max bytes".into(), ByteSize(bytes).to_string()]);
        output::print(output::table::render(rows.into_iter().chain(limit).chain(signatures)))?;
    }
    if let Some(key) = trust.administrator.filter(|_| args.require_signatures) {
        let name = trust.agent.unwrap_or_default();
        output::note(format!(
            "The administrator is the agent {name}. Only its key file can change agents and \
             policies, so keep a copy. To pin it, give every client:"
        ));
        output::note(format!("  export FENCEPOST_ADMINISTRATOR={key}"));
        if turns_on {
            explain_the_change(&client, key).await?;
        }
    }
    Ok(ExitCode::SUCCESS)
}

/// Asks before a change that deletes records or copies. A script, which applies settings, is warned.
async fn mind_losses(args: &Args, global: &Global) -> Result<()> {
    if args.yes || (args.retention.is_none() && args.replicas.is_none()) {
        return Ok(());
    }
    let old = match global.connection.builder()?.connect().await {
        Ok(client) => client.namespace(),
        Err(cause) if cause.kind() == ErrorKind::Unavailable => return Err(cause.into()),
        // Any other fault is for `init` to mend or to report.
        Err(_) => return Ok(()),
    };
    let shorter = args.retention.filter(|new| *new < old.retention).map(|new| {
        format!("delete the results, dedup keys and events older than {}", duration::exact(new))
    });
    let fewer = args.replicas.filter(|new| *new < old.replicas);
    let fewer =
        fewer.map(|new| format!("keep {new} of the {} copies of each record", old.replicas));
    let losses = Vec::from_iter(shorter.into_iter().chain(fewer)).join(", and ");
    if losses.is_empty() {
        return Ok(());
    }
    let action = format!("{losses}, in {}", global.connection.describe(&old.name)?);
    if confirm::can_ask() {
        return Confirm { yes: false }.ask(action).await;
    }
    output::note(format!("warning: unless it is refused, this will {action}"));
    Ok(())
}

/// Whether signatures are required already. Refuses a caller that could not require them.
async fn are_required(global: &Global) -> Result<bool> {
    if global.connection.identity().is_none() {
        bail!(
            "--require-signatures needs an identity, which becomes the administrator. Run:\n  \
             fencepost init\n  fencepost agent new admin --out admin.key\n  \
             fencepost init --require-signatures --identity admin.key"
        );
    }
    match global.connection.builder()?.connect().await {
        Err(cause) if cause.kind() == ErrorKind::Unavailable => Err(cause.into()),
        // Any other fault is for `init` to mend or to report.
        found => Ok(found.is_ok_and(|client| client.trust().signatures_required)),
    }
}

async fn explain_the_change(client: &Client, administrator: PublicKey) -> Result<()> {
    let mut others = client.agents().await?;
    others.retain(|agent| agent.active && agent.keys.iter().all(|its| its.key != administrator));
    if !others.is_empty() {
        output::note(
            "It has now vouched for these agents, which anyone could register until now. Revoke \
             any that you don't know:",
        );
        output::note_lines(&agent::table(&others));
    }
    if !client.policies().await?.is_empty() {
        output::note("It has vouched for the policies too; `fencepost policy list` shows them.");
    }
    output::note(
        "warning: unsigned tasks that are already there will be set aside, and unsigned results \
         no longer count; `fencepost set-aside` lists them as readers meet them",
    );
    Ok(())
}

fn parse_limit(text: &str) -> Result<Limit, &'static str> {
    Ok(Limit(if text == "none" { None } else { Some(parse_size(text)? as u64) }))
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    let bytes = text.parse::<ByteSize>().ok().and_then(|size| usize::try_from(size.0).ok());
    bytes.ok_or("write a size such as 512KiB, 64MiB or 10MB, or a number of bytes")
}
