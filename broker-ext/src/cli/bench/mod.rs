//! `fencepost bench`

mod bare;
mod load;

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use clap::value_parser;
use fencepost_client::{Client, ClientBuilder, ErrorKind, NamespaceOptions, Payload};
use ring::rand::{SystemRandom, generate};
use serde_json::json;

use self::bare::Bare;
use self::load::{Figures, Load, PAYLOAD_BYTES_MIN};
use super::output::{Progress, table};
use super::signals::Signals;
use super::{Global, output};

const SUBJECT: &str = "bench";
const COUNT_MAX: i64 = 10_000_000;
/// A task that takes longer ends the run.
const TASK_LIMIT: Duration = Duration::from_secs(120);
const PARKED_FOR: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(clap::Args)]
pub struct Args {
    /// How many no-op tasks to time, from submission to result
    #[arg(long, value_name = "N", default_value_t = 20_000, value_parser = value_parser!(u32).range(1..=COUNT_MAX))]
    tasks: u32,
    /// How many are on their way at once
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(1..=10_000))]
    in_flight: u32,
    /// Also time a bare JetStream work queue, which has no dedup, lease or stored result
    #[arg(long)]
    baseline: bool,
    /// The size of each payload
    #[arg(long, value_name = "N", default_value_t = 256, value_parser = value_parser!(u32).range(PAYLOAD_BYTES_MIN..=32 * 1024))]
    payload_bytes: u32,
    /// How many brokers keep each record
    #[arg(long, value_name = "N", default_value_t = 1)]
    replicas: u32,
    /// How many buckets the tasks are spread over
    #[arg(long, value_name = "N", default_value_t = 1)]
    partitions: u32,
    /// First leave this many finished tasks in the namespace
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(..=COUNT_MAX))]
    retained: u32,
    /// First leave this many delayed tasks parked in the queue
    #[arg(long, value_name = "N", default_value_t = 0, value_parser = value_parser!(u32).range(..=COUNT_MAX))]
    parked: u32,
}

struct Report {
    ours: Figures,
    /// In one replica.
    bytes_per_task: u64,
    baseline: Option<Figures>,
}

pub async fn run(args: Args, global: &Global) -> Result<ExitCode> {
    if cfg!(debug_assertions) {
        output::note("this is a debug build, which is many times slower than a release build");
    }
    let random: [u8; 4] = generate(&SystemRandom::new()).ok().context("no random source")?.expose();
    let name = format!("bench-{:08x}", u32::from_be_bytes(random));
    let builder = global.connection.unsigned()?.namespace(&name);
    // So that a broker out of reach is not taken for one with leftovers.
    builder.clone().namespaces().await?;
    let domain = global.connection.domain_and_inbox_prefix()?.0;
    let bare = match args.baseline {
        true => Some(Bare::connect(&builder, domain, &name).await?),
        false => None,
    };
    let mut signals = Signals::stop_or_hangup()?;
    let progress = Progress::start(None);
    let measured = signals.interrupt(measure(&args, &builder, bare.as_ref(), &progress)).await;
    progress.set_message("removing the scratch namespace");
    let removed = signals.interrupt(remove(builder, bare, &name)).await;
    drop(progress);
    let is_clean = matches!(removed, Some(Ok(())));
    let ended = measured.unwrap_or_else(|| Err(anyhow!("interrupted")));
    let ended = ended.and_then(|report| removed.context("interrupted")?.map(|()| report));
    if !is_clean {
        let bare = format!(", and `nats stream rm {}`", Bare::stream_of(&name));
        let bare = if args.baseline { &bare } else { "" };
        output::note(format!("remove what is left with `fencepost namespace delete {name}`{bare}"));
    }
    let report = ended?;
    print(&args, &report, global.json)?;
    Ok(ExitCode::SUCCESS)
}

async fn measure(
    args: &Args,
    builder: &ClientBuilder,
    bare: Option<&Bare>,
    progress: &Progress,
) -> Result<Report> {
    let options = NamespaceOptions::new().replicas(args.replicas).partitions(args.partitions);
    let client = builder.clone().init(options).await?;
    let worker = builder.clone().connect().await?.worker(SUBJECT);
    let worker = worker.concurrency(args.in_flight as usize).start(async |_: Payload, _| Ok(()));
    let worker = worker.await?;
    let load = Load { tasks: args.tasks, in_flight: args.in_flight, bytes: args.payload_bytes };
    let filling = |tasks| Load { tasks, in_flight: 256, ..load };

    progress.set_message("filling the namespace");
    time_tasks(&client, filling(args.retained), "retained").await?;
    let parker = client.clone();
    let park = move |_, payload: String| {
        let task = Payload::from_json(&payload).map(|payload| parker.submit(SUBJECT, payload));
        async { Ok(task?.scope("parked").delay(PARKED_FOR).await.map(drop)?) }
    };
    filling(args.parked).time(park).await?;
    // Each partition delivers in order, so these come after the parked ones.
    time_tasks(&client, filling(8 * args.partitions), "first").await?;

    progress.set_message("timing Fencepost");
    let stored = async || builder.clone().namespace_usage().await.map(|usage| usage.bytes);
    let before = stored().await?;
    let ours = time_tasks(&client, load, "timed").await?;
    let bytes_per_task = stored().await?.saturating_sub(before) / u64::from(args.tasks);
    worker.shutdown().await;
    let Some(bare) = bare else { return Ok(Report { ours, bytes_per_task, baseline: None }) };

    progress.set_message("timing the bare queue");
    // So that the bare queue has the broker to itself.
    builder.clone().delete_namespace().await?;
    let baseline = bare.time(load, args.replicas).await.context("the bare queue failed")?;
    Ok(Report { ours, bytes_per_task, baseline: Some(baseline) })
}

async fn time_tasks(client: &Client, load: Load, scope: &'static str) -> Result<Figures> {
    let client = client.clone();
    load.time(move |_, payload| {
        let task = Payload::from_json(&payload).map(|payload| client.submit(SUBJECT, payload));
        async move { Ok(task?.scope(scope).deadline(TASK_LIMIT).result().await?) }
    })
    .await
}

async fn remove(builder: ClientBuilder, bare: Option<Bare>, name: &str) -> Result<()> {
    let removed = match builder.delete_namespace().await {
        Err(cause) if cause.kind() == ErrorKind::NamespaceMissing => Ok(()),
        removed => removed.with_context(|| format!("cannot remove the namespace {name}")),
    };
    match bare {
        Some(bare) => bare.remove().await.and(removed),
        None => removed,
    }
}

fn print(args: &Args, report: &Report, as_json: bool) -> Result<()> {
    let Report { ours, bytes_per_task, baseline } = report;
    if as_json {
        let mut all = json!({
            "tasks": args.tasks,
            "in_flight": args.in_flight,
            "payload_bytes": args.payload_bytes,
            "stored_bytes_per_task": bytes_per_task,
        });
        for (prefix, figures) in [("", Some(ours)), ("baseline_", baseline.as_ref())] {
            let Some(figures) = figures else { continue };
            all[format!("{prefix}tasks_per_second")] = figures.tasks_per_second.into();
            all[format!("{prefix}p50_ms")] = figures.p50_ms.into();
            all[format!("{prefix}p99_ms")] = figures.p99_ms.into();
        }
        return output::print_json(&all);
    }
    let row = |name: &str, Figures { tasks_per_second, p50_ms, p99_ms }: &Figures| {
        let [p50, p99] = [p50_ms, p99_ms].map(|time| format!("{time:.2} ms"));
        [name.to_owned(), format!("{tasks_per_second:.0}"), p50, p99]
    };
    let rows = [["", "TASKS/S", "P50", "P99"].map(String::from), row("Fencepost", ours)];
    let bare = baseline.iter().map(|figures| row("bare queue", figures));
    output::print(table::render(rows.into_iter().chain(bare)))?;
    output::print(format!(
        "{} tasks of {} bytes, {} in flight; each keeps {bytes_per_task} bytes on each replica",
        args.tasks, args.payload_bytes, args.in_flight
    ))
}
