//! `fencepost shared-call`

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Result, bail};
use data_encoding::BASE64;
use fencepost_client::Payload;
use fencepost_client::limit::SharedCall;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::optional::With;
use super::signals::Signals;
use super::{Global, duration, holding, output};

#[derive(clap::Args)]
pub struct Args {
    /// What is asked for: any text. Callers with one name share one output, whatever their command
    name: String,
    /// How old an output may be and still be replayed
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    ttl: Duration,
    /// How long to wait while another caller runs the command [default: 5m]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    wait: Option<Duration>,
    /// How long after this process dies another caller runs the command [default: 15s]
    #[arg(long, value_name = "DURATION", value_parser = duration::parse)]
    lease: Option<Duration>,
    /// The command: its stdin is empty, and its stdout is kept if it succeeds
    #[arg(last = true, required = true)]
    command: Vec<OsString>,
}

pub async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let command = holding::prepare(&args.command, global)?;
    let client = global.connection.connect().await?;
    let mut signals = Signals::stop()?;
    let (started, stop) = (AtomicBool::new(false), CancellationToken::new());
    let call = client
        .shared_call(&args.name, args.ttl)
        .with(args.wait, SharedCall::wait)
        .with(args.lease, SharedCall::lease);
    let calling = call.run(async || {
        started.store(true, Ordering::Relaxed);
        let limit_bytes = client.namespace().max_payload_bytes;
        let output = command.capture(limit_bytes, stop.cancelled()).await?;
        // A failed command may have explained itself on stdout.
        holding::check(output.ending).inspect_err(|_| {
            if !global.json {
                _ = output::replay(&output.stdout);
            }
        })?;
        anyhow::Ok(Payload::from_bytes(output.stdout))
    });
    // A command that has started gets to clean up, and then the next caller gets its turn.
    let interrupted = async {
        signals.next().await;
        stop.cancel();
        if started.load(Ordering::Relaxed) {
            signals.next().await;
        }
    };
    let shared = tokio::select! {
        shared = calling => shared?,
        () = interrupted => bail!("interrupted"),
    };
    let (hit, stdout) = (shared.hit, shared.value.as_bytes());
    match str::from_utf8(stdout) {
        _ if !global.json => output::replay(stdout)?,
        Ok(text) => output::print_json(&json!({ "hit": hit, "stdout": text }))?,
        Err(_) => {
            output::print_json(&json!({ "hit": hit, "stdout_base64": BASE64.encode(stdout) }))?
        }
    }
    Ok(ExitCode::SUCCESS)
}
