//! `fencepost dev`

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use fencepost::local::{Broker, Options};
use fencepost_client::{Client, ClientBuilder, NamespaceOptions};
use serde_json::json;

use super::connection::DEFAULT_PORT;
use super::signals::Signals;
use super::{Global, agent, output};
use crate::optional::With;
use crate::otlp;
use crate::sidecar::{Address, Flags, Serves, Settings, Sidecar};

#[derive(clap::Args)]
pub struct Args {
    /// Where to keep the data
    #[arg(long, value_name = "DIR", default_value = ".fencepost")]
    data: PathBuf,
    /// The broker's port on 127.0.0.1; 0 picks a free one
    #[arg(long, value_name = "N", default_value_t = DEFAULT_PORT)]
    port: u16,
    #[command(flatten)]
    sidecar: Flags,
}

pub async fn run(Args { data, port, sidecar }: Args, global: &Global) -> Result<ExitCode> {
    let mut signals = Signals::stop_or_hangup()?;
    let mut settings = Settings::load(sidecar)?;
    settings.serves = Serves::Both;
    let namespace = global.connection.or(None, settings.namespace.take()).namespace();
    // Another port is the way to run a second `dev`, so it must not need the first one's sidecar port.
    settings.address.get_or_insert(match port {
        0 => Address::FREE,
        DEFAULT_PORT => Address::Tcp(Address::DEFAULT),
        _ => Address::DefaultOrFree,
    });
    let options = Options::new().data_dir(&data).port(port).sync_always(true);
    let builder = global.connection.with_trust(Client::builder()).namespace(&namespace);
    let Some(started) = signals.interrupt(start(options, builder, settings)).await else {
        return Ok(ExitCode::SUCCESS);
    };
    let (mut broker, mut sidecar) = started?;
    announce(&broker, sidecar.url(), &namespace, global.json)?;
    tokio::select! {
        biased;
        () = signals.next() => {}
        death = broker.exited() => return Err(death),
        failure = sidecar.failed() => return Err(failure),
    }
    super::sidecar::stop(sidecar, &mut signals).await;
    // After another signal, dropping the broker kills it.
    signals.interrupt(broker.stop()).await.transpose()?;
    output::note(format!("Stopped. The data stays in {}.", data.display()));
    Ok(ExitCode::SUCCESS)
}

async fn start(
    options: Options,
    builder: ClientBuilder,
    settings: Settings,
) -> Result<(Broker, Sidecar)> {
    let broker = options.start().await?;
    let builder = builder.servers(broker.url()).with(otlp::recorder(), ClientBuilder::recorder);
    if let Some(why) = agent::cannot_sign(&builder.clone().init(NamespaceOptions::new()).await?) {
        output::note(format!("warning: the sidecar can only read, and keeps no deadlines: {why}"));
    }
    Ok((broker, Sidecar::start(settings, builder).await?))
}

fn announce(broker: &Broker, sidecar: &str, namespace: &str, json: bool) -> Result<()> {
    let url = broker.url();
    let data = std::path::absolute(broker.data_dir())?.display().to_string();
    let dashboard = sidecar.starts_with("http").then(|| format!("{sidecar}/"));
    if json {
        return output::print_json(&json!({
            "url": url,
            "sidecar": sidecar,
            "dashboard": dashboard,
            "namespace": namespace,
            "data": data,
            "broker_pid": broker.pid(),
        }));
    }
    output::print(url)?;
    output::note(format!("The namespace {namespace} is ready, with its data in {data}."));
    output::note(format!("The sidecar serves Python, TypeScript and curl at {sidecar}."));
    if let Some(dashboard) = dashboard {
        output::note(format!("The dashboard is at {dashboard}"));
    }
    output::note_lines("Ctrl-C stops both. In another terminal, try:\n");
    let is_default = sidecar == format!("http://{}", Address::DEFAULT);
    if !is_default || std::env::var_os("FENCEPOST_URL").is_some() {
        output::note(format!("  export FENCEPOST_URL={sidecar}"));
    }
    if broker.port() != DEFAULT_PORT || std::env::var_os("NATS_URL").is_some() {
        output::note(format!("  export NATS_URL={url}"));
    }
    if namespace != "default" {
        output::note(format!("  export FENCEPOST_NAMESPACE={namespace}"));
    }
    output::note("  fencepost work shout -- tr a-z A-Z &");
    output::note(r#"  fencepost submit shout '"hello"' --wait"#);
    output::note("  fencepost task list");
    if sidecar.starts_with("http") {
        let task = r#"{"subject": "shout", "payload": "hi", "wait": "10s"}"#;
        output::note(format!("  curl {sidecar}/v1/tasks -d '{task}'"));
    }
    Ok(())
}
