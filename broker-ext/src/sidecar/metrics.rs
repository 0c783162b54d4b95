//! What `/metrics` reports. The gauges of load are also the counts that the limits go by.

use std::time::Duration;

use axum::http::{Method, StatusCode};
use prometheus_client::encoding::EncodeLabelSet;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::Registry;

use super::App;
use super::access::{Caller, Verb};
use super::task_metrics::{Labels, TaskMetrics};

/// A scrape gets the other metrics even while the brokers are away.
const COUNTING_MAX: Duration = Duration::from_secs(3);
const SECONDS: [f64; 10] = [0.001, 0.005, 0.025, 0.1, 0.25, 1.0, 5.0, 30.0, 120.0, 600.0];

#[derive(Clone, Debug, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Answered {
    method: &'static str,
    route: String,
    status: u16,
}

pub struct Metrics {
    pub connections: Gauge,
    pub requests_in_flight: Gauge,
    pub ordinary_bytes: Gauge,
    pub finishing_bytes: Gauge,
    requests: Family<Answered, Counter>,
    seconds: Family<Answered, Histogram>,
    labels: Labels,
}

impl Default for Metrics {
    fn default() -> Self {
        Self {
            connections: Gauge::default(),
            requests_in_flight: Gauge::default(),
            ordinary_bytes: Gauge::default(),
            finishing_bytes: Gauge::default(),
            labels: Labels::default(),
            requests: Family::default(),
            seconds: Family::new_with_constructor(|| Histogram::new(SECONDS)),
        }
    }
}

impl Metrics {
    /// `route` is a pattern and not a path, so that no request can add a label of its own.
    pub fn record(&self, method: &Method, route: &str, status: StatusCode, took: Duration) {
        let known = ["GET", "POST", "PUT", "DELETE"].into_iter().find(|name| name == method);
        let (method, status) = (known.unwrap_or("other"), status.as_u16());
        let labels = Answered { method, route: route.to_owned(), status };
        self.requests.get_or_create(&labels).inc();
        self.seconds.get_or_create(&labels).observe(took.as_secs_f64());
    }
}

async fn count_tasks(app: &App, caller: Option<Caller>) -> Option<TaskMetrics> {
    let caller = caller.filter(|caller| caller.has(Verb::Read).is_ok())?;
    let (monitor, namespace) = (app.counter()?, app.client.get()?.namespace().name);
    let read = TaskMetrics::read(&monitor, namespace, &app.metrics.labels, &caller);
    tokio::time::timeout(COUNTING_MAX, Box::pin(read)).await.ok()?.ok()
}

pub async fn render(app: &App, caller: Option<Caller>) -> String {
    let (tasks, mut all) = (count_tasks(app, caller).await, Registry::with_prefix("fencepost"));
    all.register(
        "monitor_up",
        "Whether this scrape has the tasks",
        ConstGauge::new(i64::from(tasks.is_some())),
    );
    if let Some(tasks) = tasks {
        all.register_collector(Box::new(tasks));
    }
    let Metrics { connections, requests_in_flight, requests, seconds, .. } = &app.metrics;
    let body_bytes = app.metrics.ordinary_bytes.get() + app.metrics.finishing_bytes.get();
    let registry = all.sub_registry_with_prefix("sidecar");
    registry.register("requests", "Requests answered", requests.clone());
    registry.register("request_seconds", "Time until the reply began", seconds.clone());
    for (name, help, value) in [
        ("connections", "Open connections", connections.get()),
        ("requests_in_flight", "Requests and streams under the limit", requests_in_flight.get()),
        ("body_bytes", "Bytes held for large request bodies", body_bytes),
        ("work", "Claims and workers that a drain waits for", app.work.len() as i64),
        ("broker_up", "Whether the last check of the broker passed", app.health.is_up().into()),
        ("draining", "Whether the sidecar is stopping", app.draining.is_cancelled().into()),
    ] {
        registry.register(name, help, ConstGauge::new(value));
    }
    let mut text = String::new();
    _ = prometheus_client::encoding::text::encode(&mut text, &all);
    text
}

/// An amount that stays in a gauge until this is dropped.
pub struct Counted {
    gauge: Gauge,
    amount: i64,
}

impl Counted {
    pub fn new(gauge: &Gauge, amount: i64) -> Self {
        gauge.inc_by(amount);
        Self { gauge: gauge.clone(), amount }
    }

    /// Returns whether the whole gauge is still within `limit`.
    pub fn grow_to(&mut self, amount: usize, limit: usize) -> bool {
        let more = amount as i64 - std::mem::replace(&mut self.amount, amount as i64);
        more == 0 || self.gauge.inc_by(more) + more <= limit as i64
    }
}

impl Drop for Counted {
    fn drop(&mut self) {
        self.gauge.dec_by(self.amount);
    }
}
