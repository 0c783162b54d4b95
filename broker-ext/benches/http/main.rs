//! The sidecar's recovery time, throughput and memory. Needs Linux's `/proc`.
//!
//! `cargo bench -p fencepost --bench http [-- TASKS [ROUNDS]]`

mod agent;
mod connection;

use std::process::Command;
use std::sync::Arc;
use std::time::Instant;

use fencepost_client::{Client, NamespaceOptions};
use fencepost_testkit::load::{IN_FLIGHT, PAYLOAD_BYTES, drive, payload, rust_client};
use fencepost_testkit::{Cluster, Process, eventually};
use futures::future::join_all;
use rustix::process::{Resource, Rlimit, Signal, getrlimit, setrlimit};
use tokio::sync::Mutex;
use tokio::task::JoinSet;

use self::connection::Connection;

const KILLS: usize = 20;
const WAITERS: usize = 5000;

/// A sidecar on a fresh broker.
struct Site {
    sidecar: Process,
    address: String,
    client: Client,
    _broker: Cluster,
}

impl Site {
    async fn start() -> Self {
        let broker = Cluster::single().await;
        let client = Client::builder().servers(broker.url(0)).init(NamespaceOptions::new());
        let client = client.await.unwrap();
        let mut command = Command::new(env!("CARGO_BIN_EXE_fencepost"));
        command.env_clear().args(["sidecar", "--listen", "127.0.0.1:0", "--server", broker.url(0)]);
        let mut sidecar = Process::spawn(&mut command);
        let address = sidecar.line().await.replace("http://", "");
        Self { sidecar, address, client, _broker: broker }
    }

    fn megabytes(&self, field: &str) -> f64 {
        let status =
            std::fs::read_to_string(format!("/proc/{}/status", self.sidecar.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
        line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0 / 1e6
    }
}

fn summary(mut values: Vec<f64>, digits: usize) -> String {
    values.sort_by(f64::total_cmp);
    let (least, median, most) = (values[0], values[values.len() / 2], values[values.len() - 1]);
    format!("median {median:.digits$}, range {least:.digits$} to {most:.digits$}")
}

/// From `kill -9` of an agent until another has started its task.
async fn recovery() {
    let (site, mut times) = (Site::start().await, Vec::new());
    for round in 0..KILLS {
        let subject = format!("round{round}");
        let start_agent = async || {
            let mut command = Command::new(std::env::current_exe().unwrap());
            let mut agent = Process::spawn(command.args(["agent", &site.address, &subject]));
            agent.line_containing("attached").await;
            agent
        };
        let mut victim = start_agent().await;
        site.client.submit(&subject, round).await.unwrap();
        victim.line_containing("started").await;
        let mut heir = start_agent().await;
        let killed = Instant::now();
        victim.signal(Signal::KILL);
        heir.line_containing("started").await;
        times.push(killed.elapsed().as_secs_f64() * 1000.0);
    }
    println!("restart after kill -9, in ms, of {KILLS}: {} (target 500)", summary(times, 1));
}

async fn through_sidecar(tasks: usize, attached: bool) -> f64 {
    let (site, mut agents) = (Site::start().await, JoinSet::new());
    for address in vec![site.address.clone(); if attached { 1 } else { IN_FLIGHT }] {
        agents.spawn(async move {
            if attached { agent::attached(&address).await } else { agent::polling(&address).await }
        });
    }
    let lanes = (0..IN_FLIGHT).map(async |_| Mutex::new(Connection::open(&site.address).await));
    let lanes = Arc::new(join_all(lanes).await);
    let rate = drive(tasks, move |n| {
        let lanes = lanes.clone();
        async move {
            let body = format!(r#"{{"subject":"bench","wait":"10m","payload":{}}}"#, payload(n));
            let reply = lanes[n % IN_FLIGHT].lock().await.post("/v1/tasks", &body).await;
            assert_eq!(reply["state"], "succeeded");
        }
    });
    let rate = rate.await;
    agents.shutdown().await;
    rate
}

async fn throughput(tasks: usize, rounds: usize) {
    println!("{tasks} no-op tasks of {PAYLOAD_BYTES} bytes, {IN_FLIGHT} in flight, one node");
    let (mut attached_ratios, mut polling_ratios) = (Vec::new(), Vec::new());
    for round in 1..=rounds {
        let rust = rust_client(Cluster::single().await.url(0), tasks).await;
        let (attached, polling) =
            (through_sidecar(tasks, true).await, through_sidecar(tasks, false).await);
        println!(
            "round {round}: Rust {rust:.0}/s, attached {attached:.0}/s, claims {polling:.0}/s"
        );
        attached_ratios.push(attached / rust);
        polling_ratios.push(polling / rust);
    }
    println!("attached worker against Rust: {} (target 0.4)", summary(attached_ratios, 2));
    println!("plain claims against Rust: {}", summary(polling_ratios, 2));
}

async fn memory() {
    for kind in ["reads", "submissions", "claims"] {
        let (site, mut waiters) = (Site::start().await, Vec::new());
        let idle = site.megabytes("VmRSS:");
        for n in 0..WAITERS {
            let (method, path, body) = match kind {
                "reads" => {
                    let task = site.client.submit("idle", n).await.unwrap();
                    ("GET", format!("/v1/tasks/{}?wait=10m", task.id()), String::new())
                }
                "submissions" => {
                    let body =
                        format!(r#"{{"subject":"idle","wait":"10m","payload":{}}}"#, payload(n));
                    ("POST", "/v1/tasks".into(), body)
                }
                _ => ("POST", "/v1/claims".into(), r#"{"subject":"idle","wait":"10m"}"#.into()),
            };
            let mut waiter = Connection::open(&site.address).await;
            waiter.send(method, &path, &body).await;
            waiters.push(waiter);
        }
        eventually("every request to be waiting", || async {
            let mut connection = Connection::open(&site.address).await;
            connection.send("GET", "/metrics", "").await;
            let metrics = connection.reply().await;
            let gauge = |line: &str| line.split_once("requests_in_flight ")?.1.parse().ok();
            metrics.lines().find_map(gauge) >= Some(WAITERS)
        })
        .await;
        // The peak should include their first rounds of reading and pulling again.
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        let peak = site.megabytes("VmHWM:");
        println!(
            "idle {idle:.1} MB (target 30); peak with {WAITERS} waiting {kind} {peak:.1} MB (target 150)"
        );
    }
}

#[tokio::main]
async fn main() {
    if let [_, role, address, subject] = &std::env::args().collect::<Vec<_>>()[..]
        && role == "agent"
    {
        return agent::stuck(address, subject).await;
    }
    let files = getrlimit(Resource::Nofile);
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files }).unwrap();
    let mut numbers = std::env::args().filter_map(|argument| argument.parse().ok());
    let (tasks, rounds) = (numbers.next().unwrap_or(50_000), numbers.next().unwrap_or(5));
    recovery().await;
    memory().await;
    throughput(tasks, rounds).await;
}
