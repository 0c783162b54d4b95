//! The load that the benchmarks share.

use std::time::Instant;

use fencepost_client::{Client, NamespaceOptions, Payload};

/// How many tasks are between submission and result.
pub const IN_FLIGHT: usize = 256;
/// The size of each payload.
pub const PAYLOAD_BYTES: usize = 256;

/// A distinct JSON object of exactly [`PAYLOAD_BYTES`].
pub fn payload(n: usize) -> String {
    format!(r#"{{"n":"{n:010}","text":"{}"}}"#, "x".repeat(PAYLOAD_BYTES - 28))
}

/// Runs `one` for each number below `tasks`, [`IN_FLIGHT`] at a time, and returns the rate.
pub async fn drive<F>(tasks: usize, one: impl Fn(usize) -> F + Clone + Send + 'static) -> f64
where
    F: Future<Output = ()> + Send,
{
    let start = Instant::now();
    let lanes = (0..IN_FLIGHT).map(|lane| {
        let one = one.clone();
        tokio::spawn(async move {
            for n in (lane..tasks).step_by(IN_FLIGHT) {
                one(n).await;
            }
        })
    });
    futures::future::try_join_all(lanes).await.unwrap();
    tasks as f64 / start.elapsed().as_secs_f64()
}

/// The rate from submission to result with the Rust client, on a broker with no namespace yet.
pub async fn rust_client(url: &str, tasks: usize) -> f64 {
    let client = Client::builder().servers(url).init(NamespaceOptions::new()).await.unwrap();
    between(client, Client::connect(url).await.unwrap(), tasks).await
}

/// The same, from one client to a worker of another.
pub async fn between(client: Client, worker: Client, tasks: usize) -> f64 {
    let worker = worker.worker("bench").concurrency(IN_FLIGHT);
    let worker = worker.start(async |_: Payload, _| Ok(())).await.unwrap();
    let rate = drive(tasks, move |n| {
        let task = client.submit("bench", Payload::from_json(&payload(n)).unwrap());
        async { task.result::<()>().await.unwrap() }
    });
    let rate = rate.await;
    worker.shutdown().await;
    rate
}
