//! The fleet-wide limits that a worker keeps to.

use fencepost_client::WorkerBuilder;

use crate::cli::rate_limit::{self, Rate};
use crate::cli::semaphore;

#[derive(clap::Args)]
#[group(id = "limits")]
pub struct Args {
    /// Run each task under one of the N permits of this fleet-wide semaphore; may be repeated
    #[arg(long, value_name = "NAME=N", value_parser = semaphore::parse_named)]
    semaphore: Vec<(String, u32)>,
    /// Start each task in a turn of this fleet-wide rate limit, such as api=10/1s; may be repeated
    #[arg(long, value_name = "NAME=N/DURATION", value_parser = rate_limit::parse_named)]
    rate_limit: Vec<(String, Rate)>,
}

pub fn apply(mut worker: WorkerBuilder, args: &Args) -> WorkerBuilder {
    for (name, permits) in args.semaphore.iter().cloned() {
        worker = worker.semaphore(name, permits);
    }
    for (name, rate) in &args.rate_limit {
        worker = worker.rate_limit(name, rate.count, rate.per);
    }
    worker
}
