//! `fencepost backup` and `fencepost restore`

use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::OnceLock;

use anyhow::{Context, Result};
use bytesize::ByteSize;
use fencepost_client::admin::{BackupFile, BackupInfo, BackupOptions, RestoreOptions};
use jiff::Timestamp;
use serde_json::json;

use super::Global;
use super::confirm::Confirm;
use super::optional::With;
use super::output::{self, Progress};
use super::signals::Signals;

#[derive(clap::Args)]
pub struct BackupArgs {
    /// Where to write it; only you can read the file
    file: PathBuf,
    /// Replace a file of that name, once the new one is whole
    #[arg(long)]
    overwrite: bool,
}

#[derive(clap::Args)]
pub struct RestoreArgs {
    /// A backup. The namespace gets its name, unless one is given
    file: PathBuf,
    /// How many brokers keep each record [default: as in the backup]
    #[arg(long, value_name = "N")]
    replicas: Option<u32>,
    /// Delete a namespace of that name, with all that it holds; asks first
    #[arg(long)]
    replace: bool,
    /// Only check the file, with no broker
    #[arg(long, conflicts_with_all = ["replicas", "replace"])]
    check: bool,
    #[command(flatten)]
    confirm: Confirm,
}

pub async fn backup(args: BackupArgs, global: &Global) -> Result<ExitCode> {
    let client = global.connection.connect().await?;
    let options = BackupOptions::new()
        .when(Some(args.overwrite), BackupOptions::overwrite)
        .on_progress(bar("records copied"));
    let taken = Signals::stop()?.interrupt(client.backup(&args.file, options)).await;
    show(&taken.context("interrupted; no backup was written")??, global)
}

pub async fn restore(args: RestoreArgs, global: &Global) -> Result<ExitCode> {
    let checking = Progress::start(None);
    checking.set_message("checking the file");
    let file = BackupFile::open(args.file).await?;
    drop(checking);
    let mut info = file.info();
    if args.check {
        return show(&info, global);
    }
    let connection = global.connection.or(None, Some(info.namespace.clone()));
    info.namespace = connection.namespace();
    if args.replace {
        let place = connection.describe(&info.namespace)?;
        args.confirm.ask(format!("delete {place}, and put the backup there")).await?;
    }
    let options = RestoreOptions::new()
        .with(args.replicas, RestoreOptions::replicas)
        .when(Some(args.replace), RestoreOptions::replace)
        .on_progress(bar("records restored"));
    connection.builder()?.restore(&file, options).await?;
    output::note(format!(
        "Size limits are not restored. To set one: fencepost init --namespace {} --max-bytes SIZE",
        info.namespace
    ));
    show(&info, global)
}

/// A bar that appears once the total is known, and goes when this is dropped.
fn bar(what: &'static str) -> impl Fn(u64, u64) + Send + Sync {
    let shown = OnceLock::new();
    move |done, total| {
        let bar = shown.get_or_init(|| Progress::start(Some(total)));
        bar.set_position(done);
        bar.set_message(format_args!("{done} of {total} {what}"));
    }
}

fn show(info: &BackupInfo, global: &Global) -> Result<ExitCode> {
    let taken_at = Timestamp::try_from(info.taken_at)?.to_string();
    if global.json {
        output::print_json(&json!({
            "namespace": info.namespace,
            "taken_at": taken_at,
            "records": info.records,
            "bytes": info.bytes,
        }))?;
    } else {
        output::print(output::table::render([
            ["namespace".into(), info.namespace.clone()],
            ["taken at".into(), taken_at],
            ["records".into(), info.records.to_string()],
            ["size".into(), ByteSize(info.bytes).to_string()],
        ]))?;
    }
    Ok(ExitCode::SUCCESS)
}
