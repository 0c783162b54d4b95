//! Push mode: a worker for each configured URL, which posts tasks to an agent that is an HTTP server.

mod address;
mod answer;
mod deliver;
mod link;
mod listening;
mod pace;
mod request;
mod secrets;
mod target;

use std::time::Duration;

use anyhow::Error;
use fencepost_client::{self as client, ErrorKind, Worker};
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};
use tokio_util::task::TaskTracker;

pub use self::target::{Entry, Target};
use super::App;

const START_PAUSE: Duration = Duration::from_millis(200);
/// How long the broker gets to take back the tasks of aborted requests.
const HAND_BACK_WAIT: Duration = Duration::from_secs(5);

/// The targets at work.
#[derive(Clone)]
pub struct Pushing {
    starting: TaskTracker,
    serving: TaskTracker,
}

/// Also returns where to hear of a target that the client or the broker refuses for good.
pub fn start(app: &App, targets: Vec<Target>) -> (Pushing, mpsc::Receiver<Error>) {
    let pushing = Pushing { starting: TaskTracker::new(), serving: TaskTracker::new() };
    let (refuse, refusals) = mpsc::channel(1);
    for target in targets {
        let (app, refuse, starting) = (app.clone(), refuse.clone(), pushing.starting.token());
        pushing.serving.spawn(async move {
            match app.draining.run_until_cancelled(open(&app, &target)).await {
                Some(Ok(worker)) => {
                    drop(starting);
                    serve(&app, &target, &worker).await;
                }
                Some(Err(cause)) => _ = refuse.try_send(Error::from(cause).context(target.label)),
                None => {}
            }
        });
    }
    pushing.starting.close();
    pushing.serving.close();
    (pushing, refusals)
}

impl Pushing {
    /// Resolves once each target has started or been refused.
    pub async fn started(&self) {
        self.starting.wait().await;
    }

    /// Waits, once the sidecar is closing, until the tasks that were out are queued again.
    pub async fn handed_back(&self) {
        _ = timeout(HAND_BACK_WAIT, self.serving.wait()).await;
    }
}

/// Starts the target's worker, however long the broker is away.
async fn open(app: &App, target: &Target) -> client::Result<Worker> {
    loop {
        if let Some(client) = app.client.get() {
            let (courier, namespace) = (target.courier.clone(), client.clone());
            let handler = move |payload, attempt| {
                let (courier, limit) = (courier.clone(), namespace.namespace().max_payload_bytes);
                async move { courier.deliver(payload, &attempt, limit).await }
            };
            // The sidecar's own drain timeout applies, by way of `closing`.
            let worker = target.entry.worker(client).drain_timeout(Duration::MAX);
            match worker.concurrency(target.concurrency).start(handler).await {
                Err(cause) if matches!(cause.kind(), ErrorKind::Unavailable | ErrorKind::Full) => {}
                started => return started,
            }
        }
        sleep(START_PAUSE).await;
    }
}

async fn serve(app: &App, target: &Target, worker: &Worker) {
    let Target { courier, concurrency, label, .. } = target;
    let _working = app.work.token();
    tokio::select! {
        biased;
        () = app.draining.cancelled() => {}
        () = worker.ended() => tracing::warn!("{label}: stopped, since its group was removed"),
        _ = courier.pace.steer(worker, *concurrency, &courier.link, label) => {}
    }
    if app.closing.run_until_cancelled(worker.shutdown()).await.is_none() {
        worker.shutdown_now().await;
    }
}
