//! What `status` and the dashboard's pages cost with few retained tasks and with many. Needs Linux's `/proc`.
//!
//! `cargo bench -p fencepost --bench monitor [-- FEW MANY]`

#[expect(dead_code)]
#[path = "http/connection.rs"]
mod connection;

use std::process::Command;
use std::time::{Duration, Instant};

use fencepost_client::run::{Ask, Child};
use fencepost_client::{Attempt, Client, Failure, NamespaceOptions, Payload, TaskId};
use fencepost_testkit::load::{IN_FLIGHT, drive, payload};
use fencepost_testkit::{Cluster, Process, eventually, eventually_within};
use futures::StreamExt;

use self::connection::Connection;

const SUBJECTS: usize = 20;
const ROUNDS: usize = 31;

/// A namespace that has been filled, on a broker of its own.
struct Site {
    broker: Cluster,
    client: Client,
    tasks: usize,
    /// A run that waits for a person.
    run: TaskId,
}

impl Site {
    /// Of each hundred tasks, two have failed and one is queued.
    async fn fill(tasks: usize) -> Self {
        let broker = Cluster::single().await;
        let client = Client::builder().servers(broker.url(0)).init(NamespaceOptions::new());
        let client = client.await.unwrap();
        let worker = client.worker("job.*").concurrency(IN_FLIGHT).start(
            async |_: Payload, attempt: Attempt| {
                if attempt.subject() == "job.bad" {
                    Err(Failure::give_up("as planned"))
                } else {
                    Ok(())
                }
            },
        );
        let (worker, submitter) = (worker.await.unwrap(), client.clone());
        drive(tasks, move |n| {
            let subject = match n % 100 {
                0 => "unserved".to_owned(),
                1 | 2 => "job.bad".to_owned(),
                _ => format!("job.s{}", n % SUBJECTS),
            };
            let task = submitter.submit(subject, Payload::from_json(&payload(n)).unwrap());
            async move {
                match n % 100 {
                    0 => drop(task.await.unwrap()),
                    n => assert_eq!(task.result::<()>().await.is_ok(), n > 2),
                }
            }
        })
        .await;
        let boss = client.worker("boss").start(async |hands_off: bool, attempt: Attempt| {
            if hands_off {
                return attempt.hand_off(Child::new("unserved", 0), "yours", None).await;
            }
            attempt
                .spawn("parts", (0..20).map(|n| Child::new("job.s0", n)))
                .await?
                .all::<()>()
                .await?;
            Ok(attempt.ask("go", Ask::question("Go on?")).await?.answer::<bool>().await?.value)
        });
        let boss = boss.await.unwrap();
        client.submit("boss", true).await.unwrap();
        let run = client.submit("boss", false).await.unwrap().id().clone();
        eventually("the question", || async { client.inbox().next().await }).await.unwrap();
        client.lease("report").try_acquire().await.unwrap().release().await.unwrap();
        futures::join!(boss.shutdown(), worker.shutdown());
        Self { broker, client, tasks, run }
    }

    fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_fencepost"));
        command.env_clear().args(args).args(["--server", self.broker.url(0)]);
        command
    }

    fn status(&self) -> Duration {
        let start = Instant::now();
        let output = self.command(&["status", "--json"]).output().unwrap();
        let took = start.elapsed();
        let status: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
        let count = |state: &str| -> u64 {
            status["subjects"]
                .as_array()
                .unwrap()
                .iter()
                .map(|it| it[state].as_u64().unwrap())
                .sum()
        };
        // The run adds 20 children, and the handoff a successor.
        assert_eq!(count("succeeded") + count("failed") + count("backlog"), self.tasks as u64 + 21);
        took
    }

    /// Its process and its address, once it has read the namespace.
    async fn dashboard(&self) -> (Process, String) {
        let (start, mut process) = (
            Instant::now(),
            Process::spawn(&mut self.command(&["dashboard", "--listen", "127.0.0.1:0"])),
        );
        let address = process.line().await.replace("http://", "").replace('/', "");
        let has_read = || async {
            let mut connection = Connection::open(&address).await;
            connection.send("GET", "/metrics", "").await;
            connection.reply().await.contains("fencepost_monitor_up 1")
        };
        eventually_within(Duration::from_secs(600), "the monitor", has_read).await;
        println!("{:>7} tasks: the monitor has read them in {:.1?}", self.tasks, start.elapsed());
        (process, address)
    }

    fn pages(&self) -> Vec<String> {
        let fixed = [
            "session",
            "overview",
            "alarms",
            "tasks",
            "tasks?text=s7&state=succeeded",
            "dead-letters",
            "handoffs",
            "inbox",
            "schedules",
            "leases",
            "limits",
        ];
        let of_the_run = ["tasks", "runs"].map(|page| format!("{page}/{}", self.run));
        fixed.map(String::from).into_iter().chain(of_the_run).collect()
    }
}

fn report(what: &str, times: [Vec<Duration>; 2]) {
    let [few, many] = times.map(|mut times| {
        times.sort();
        times[times.len() / 2].as_secs_f64() * 1000.0
    });
    println!("{what:32.32} {few:8.1} ms {many:8.1} ms {:6.2}", many / few);
}

fn report_status(what: &str, sites: &[Site; 2], rounds: usize) {
    let (few, many) = (0..rounds).map(|_| (sites[0].status(), sites[1].status())).unzip();
    report(what, [few, many]);
}

fn peak_megabytes(process: &Process) -> f64 {
    let status = std::fs::read_to_string(format!("/proc/{}/status", process.pid())).unwrap();
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).unwrap();
    line.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0 / 1e6
}

#[tokio::main]
async fn main() {
    let mut numbers = std::env::args().filter_map(|argument| argument.parse().ok());
    let (few, many) = (numbers.next().unwrap_or(5000), numbers.next().unwrap_or(500_000));
    let sites = [Site::fill(few).await, Site::fill(many).await];
    let dashboards = [sites[0].dashboard().await, sites[1].dashboard().await];

    println!("medians of {ROUNDS} pairs, with {few} and {many} tasks, and their ratio (target 3)");
    report_status("status", &sites, ROUNDS);
    for (few, many) in sites[0].pages().into_iter().zip(sites[1].pages()) {
        let mut times = [Vec::new(), Vec::new()];
        for _ in 0..ROUNDS {
            for (side, page) in [&few, &many].into_iter().enumerate() {
                let mut connection = Connection::open(&dashboards[side].1).await;
                let start = Instant::now();
                connection.send("GET", &format!("/v1/dashboard/{page}"), "").await;
                connection.reply().await;
                times[side].push(start.elapsed());
            }
        }
        report(&few, times);
    }
    let [few, many] = dashboards.map(|(process, _)| peak_megabytes(&process));
    println!("the dashboard's peak memory: {few:.0} MB and {many:.0} MB (target 200)");

    report_status("status, with no monitor", &sites, 1);
    let keepers = sites.each_ref().map(|site| site.client.keeper());
    for keeper in &keepers {
        let has_read = || async { keeper.monitor()?.status().await.ok() };
        eventually_within(Duration::from_secs(600), "the keeper", has_read).await;
    }
    report_status("status, with only a keeper", &sites, ROUNDS);
}
