//! `fencepost init`

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use bytesize::ByteSize;
use fencepost_client::NamespaceOptions;
use serde_json::json;

use super::optional::With;
use super::{Global, duration, output};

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
}

pub async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let options = NamespaceOptions::new()
        .with(args.replicas, NamespaceOptions::replicas)
        .with(args.partitions, NamespaceOptions::partitions)
        .with(args.retention, NamespaceOptions::retention)
        .with(args.max_payload, NamespaceOptions::max_payload_bytes);
    let info = global.connection.builder()?.init(options).await?.namespace();
    let retention = duration::exact(info.retention);
    if global.json {
        output::print_json(&json!({
            "namespace": info.name,
            "replicas": info.replicas,
            "partitions": info.partitions,
            "retention": retention,
            "max_payload_bytes": info.max_payload_bytes,
        }))?;
    } else {
        output::print(output::table::render([
            ["namespace".into(), info.name],
            ["replicas".into(), info.replicas.to_string()],
            ["partitions".into(), info.partitions.to_string()],
            ["retention".into(), retention],
            ["max payload".into(), ByteSize(info.max_payload_bytes as u64).to_string()],
        ]))?;
    }
    Ok(ExitCode::SUCCESS)
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    let bytes = text.parse::<ByteSize>().ok().and_then(|size| usize::try_from(size.0).ok());
    bytes.ok_or("write a size such as 512KiB, 64MiB or 10MB, or a number of bytes")
}
