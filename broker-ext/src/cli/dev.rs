//! `fencepost dev`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use fencepost::local::{Broker, Options};
use fencepost_client::{Client, NamespaceOptions};
use serde_json::json;

use super::connection::DEFAULT_PORT;
use super::signals::Signals;
use super::{Global, output};

#[derive(clap::Args)]
pub struct Args {
    /// Where to keep the data
    #[arg(long, value_name = "DIR", default_value = ".fencepost")]
    data: PathBuf,
    /// The port on 127.0.0.1; 0 picks a free one
    #[arg(long, value_name = "N", default_value_t = DEFAULT_PORT)]
    port: u16,
}

pub async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    let mut signals = Signals::stop_or_hangup()?;
    let namespace = global.connection.namespace();
    let Some(started) = signals.interrupt(start(&args, &namespace)).await else {
        return Ok(ExitCode::SUCCESS);
    };
    let mut broker = started?;
    announce(&broker, &namespace, global.json)?;
    if let Some(death) = signals.interrupt(broker.exited()).await {
        return Err(death);
    }
    // After a second signal, dropping the broker kills it.
    signals.interrupt(broker.stop()).await.transpose()?;
    output::note(format!("Stopped. The data stays in {}.", args.data.display()));
    Ok(ExitCode::SUCCESS)
}

async fn start(args: &Args, namespace: &str) -> Result<Broker> {
    let options = Options::new().data_dir(&args.data).port(args.port).sync_always(true);
    let broker = options.start().await?;
    let builder = Client::builder().servers(broker.url()).namespace(namespace);
    builder.init(NamespaceOptions::new()).await?;
    Ok(broker)
}

fn announce(broker: &Broker, namespace: &str, json: bool) -> Result<()> {
    let url = broker.url();
    let data = std::path::absolute(broker.data_dir())?.display().to_string();
    if json {
        let pid = broker.pid();
        let ready = json!({"url": url, "namespace": namespace, "data": data, "broker_pid": pid});
        return output::print_json(&ready);
    }
    output::print(url)?;
    output::note(format!("The namespace {namespace} is ready, with its data in {data}."));
    output::note_lines("Ctrl-C stops the broker. In another terminal, try:\n");
    if broker.port() != DEFAULT_PORT || std::env::var_os("NATS_URL").is_some() {
        output::note(format!("  export NATS_URL={url}"));
    }
    if namespace != "default" {
        output::note(format!("  export FENCEPOST_NAMESPACE={namespace}"));
    }
    output::note("  fencepost work shout -- tr a-z A-Z &");
    output::note(r#"  fencepost submit shout '"hello"' --wait"#);
    output::note("  fencepost task list");
    Ok(())
}
