//! `bench-bullmq REDIS_URL TASKS IN_FLIGHT`: no-op jobs from `add` to their `completed` event.
//!
//! Each job has an id of its own and is kept with its result, which is how BullMQ dedups.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use bullmq::options::RedisConnectionOptions;
use bullmq::worker::CancellationToken;
use bullmq::{
    Job, Queue, QueueEvent, QueueEvents, QueueEventsOptions, QueueOptions, Worker, WorkerOptions,
};
use serde_json::{Value, json};
use tokio::sync::oneshot;
use tokio::task::JoinSet;
use tokio::time::timeout;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error + Send + Sync>>;
type Waiters = Arc<Mutex<HashMap<String, oneshot::Sender<()>>>>;

const QUEUE: &str = "bench";
const JOB_LIMIT: Duration = Duration::from_secs(60);

async fn run_job(queue: &Queue, waiters: &Waiters, number: usize) -> Result<Duration> {
    let (started, id, (sender, completed)) =
        (Instant::now(), format!("job-{number}"), oneshot::channel());
    waiters.lock().unwrap().insert(id.clone(), sender);
    let data = json!({ "n": format!("{number:010}"), "text": "x".repeat(228) });
    queue.add(QUEUE, data).job_id(id).await?;
    timeout(JOB_LIMIT, completed).await??;
    Ok(started.elapsed())
}

async fn listen(events: QueueEvents, waiters: Waiters) {
    while let Some(entry) = events.next_event().await {
        if let QueueEvent::Completed { job_id, .. } = entry.event
            && let Some(waiter) = waiters.lock().unwrap().remove(&job_id)
        {
            _ = waiter.send(());
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let [_, url, tasks, in_flight] = &std::env::args().collect::<Vec<_>>()[..] else {
        return Err("usage: bench-bullmq REDIS_URL TASKS IN_FLIGHT".into());
    };
    let (tasks, in_flight): (usize, usize) = (tasks.parse()?, in_flight.parse()?);
    let connection = || RedisConnectionOptions { url: url.clone(), ..Default::default() };

    let options = QueueOptions { connection: connection(), ..Default::default() };
    let queue = Arc::new(Queue::with_options(QUEUE, options).await?);
    let last_event_id = Some("0-0".to_owned());
    let options =
        QueueEventsOptions { connection: connection(), last_event_id, ..Default::default() };
    let waiters = Waiters::default();
    tokio::spawn(listen(QueueEvents::with_options(QUEUE, options).await?, waiters.clone()));
    let options =
        WorkerOptions { connection: connection(), concurrency: in_flight, ..Default::default() };
    let no_op = |_: Job, _: CancellationToken| async { Ok(Value::Null) };
    let _worker = Worker::with_options(QUEUE, no_op, options).await?;
    run_job(&queue, &waiters, tasks).await?;

    let (started, mut lanes) = (Instant::now(), JoinSet::new());
    for lane in 0..in_flight {
        let (queue, waiters) = (queue.clone(), waiters.clone());
        lanes.spawn(async move {
            let mut times = Vec::new();
            for number in (lane..tasks).step_by(in_flight) {
                times.push(run_job(&queue, &waiters, number).await?);
            }
            Ok(times)
        });
    }
    let mut times = lanes.join_all().await.into_iter().collect::<Result<Vec<_>>>()?.concat();
    let rate = tasks as f64 / started.elapsed().as_secs_f64();
    times.sort();
    let [p50, p99] = [50, 99].map(|rank| times[tasks * rank / 100].as_secs_f64() * 1000.0);
    println!("{}", json!({ "tasks_per_second": rate, "p50_ms": p50, "p99_ms": p99 }));
    Ok(())
}
