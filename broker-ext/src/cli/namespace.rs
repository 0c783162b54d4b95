//! `fencepost namespace`

use std::process::ExitCode;

use anyhow::Result;
use bytesize::ByteSize;
use fencepost_client::admin::{NamespaceUsage, PartitionLeader};

use super::confirm::Confirm;
use super::{Global, output};

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the namespaces on the broker, with their sizes
    List,
    /// Spread the namespace's partitions evenly over the cluster's brokers
    Balance,
    /// Delete a namespace and all that is in it, for good
    Delete {
        /// The namespace; --namespace is not used
        name: String,
        /// Only show what would be deleted
        #[arg(long)]
        dry_run: bool,
        #[command(flatten)]
        confirm: Confirm,
    },
}

pub async fn run(command: Command, global: &Global) -> Result<ExitCode> {
    let builder = global.connection.builder()?;
    match command {
        Command::List => {
            let header = ["NAMESPACE", "BUCKETS", "REPLICAS", "RECORDS", "SIZE"];
            output::print_all(
                &builder.namespaces().await?,
                global.json,
                header,
                row,
                "no namespace",
            )?;
        }
        Command::Balance => {
            let row = |led: &PartitionLeader| {
                [
                    led.partition.to_string(),
                    led.leader.clone(),
                    led.moved_from.clone().unwrap_or_default(),
                ]
            };
            let header = ["PARTITION", "LEADER", "MOVED FROM"];
            output::print_all(&builder.balance().await?, global.json, header, row, "no partition")?;
        }
        Command::Delete { name, dry_run, confirm } => {
            let builder = builder.namespace(&name);
            let usage = builder.clone().namespace_usage().await?;
            let [.., records, size] = row(&usage);
            let what = format!(
                "{}, with {records} record(s), {size}, in {}",
                global.connection.describe(&name)?,
                usage.streams.join(", ")
            );
            if !dry_run {
                confirm.ask(format!("delete {what}")).await?;
                builder.delete_namespace().await?;
            }
            if global.json {
                output::print_json(&usage)?;
            }
            output::note(format!("{} {what}", if dry_run { "would delete" } else { "deleted" }));
        }
    }
    Ok(ExitCode::SUCCESS)
}

fn row(usage: &NamespaceUsage) -> [String; 5] {
    let least = if usage.partial { "at least " } else { "" };
    [
        usage.name.clone(),
        usage.streams.len().to_string(),
        usage.replicas.to_string(),
        format!("{least}{}", usage.records),
        format!("{least}{}", ByteSize(usage.bytes)),
    ]
}
