//! `deploy/compose.yaml`, in containers, from images of this build.

use std::collections::BTreeMap;
use std::fs;
use std::future::ready;
use std::path::Path;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use fencepost_testkit::containers::{self, Compose, Image};
use fencepost_testkit::{DEADLINE, Port, eventually};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::deploy;
use crate::cli::{BINARY, parse};
use crate::support::Http;

const BROKERS: [&str; 3] = ["broker-1", "broker-2", "broker-3"];
const SIDECARS: [&str; 2] = ["sidecar-1", "sidecar-2"];
/// Keeps the submitter within what the example agent can do.
const SUBMIT_EVERY: Duration = Duration::from_millis(50);

#[tokio::test]
async fn a_rolling_restart_of_the_compose_stack_loses_nothing() {
    if !containers::are_available() {
        return;
    }
    let stack = Stack::up().await;
    let compose = &stack.compose;
    let urls = stack.sidecars.each_ref().map(|port| format!("http://{}", port.address()));
    let sidecars = urls.each_ref().map(|url| Http::at(url));
    assert_eq!(sidecars[0].get("/v1/namespace").await.status, 401);
    let bearer = stack.bearer("submitter");
    let sidecars = sidecars.map(|sidecar| sidecar.header("Authorization", &bearer));

    let load = Load::start(urls, bearer);
    load.await_results(&sidecars[0]).await;
    for service in BROKERS.into_iter().chain(SIDECARS) {
        // As in an upgrade, the container is replaced, so only a volume keeps its data.
        compose.run(&["up", "--detach", "--no-deps", "--force-recreate", service]).await;
        compose.await_healthy(service).await;
        load.await_results(&sidecars[usize::from(service == SIDECARS[1])]).await;
    }
    let (accepted, longest) = load.stop();
    eprintln!("{} tasks were accepted; the slowest submission took {longest:.1?}", accepted.len());
    for (id, number) in &accepted {
        let task = sidecars[0].get(&format!("/v1/tasks/{id}?wait=50s")).await.ok();
        assert_eq!(task["result"], number * 2, "{task}");
    }

    // Peers can refill one broker at a time. With all three replaced, only the disks remember.
    compose
        .run(&[&["up", "--detach", "--no-deps", "--force-recreate"], &BROKERS[..]].concat())
        .await;
    for service in BROKERS {
        compose.await_healthy(service).await;
    }
    let listed = stack.cli(&["task", "list"]).await.unwrap();
    let mut stored: Vec<_> = listed.iter().map(|task| task["id"].as_str().unwrap()).collect();
    stored.sort_unstable();
    assert_eq!(stored, Vec::from_iter(accepted.keys()));
    assert!(listed.iter().all(|task| task["state"] == "succeeded"), "{listed:?}");
    // It exits 1 for a replica that has not been heard from yet.
    let doctor = || stack.cli(&["doctor", "--system-user", "system"]);
    let findings = eventually("doctor to find no problem", || async { doctor().await.ok() }).await;
    let passed = |check: &str| {
        let is_it = |found: &&Value| found["check"] == check && found["level"] == "ok";
        findings.iter().filter(is_it).count()
    };
    assert_eq!((passed("replicas"), passed("fsync")), (1, 3), "{findings:?}");

    let dashboard = Http::at(&format!("http://{}", stack.dashboard.address()));
    eventually("the dashboard", || async { dashboard.get("/readyz").await.status == 200 }).await;
    let page = dashboard.header("Authorization", &stack.bearer("dashboard")).get("/").await;
    assert!(page.status == 200 && page.text.contains("<html"), "{page:?}");

    for service in BROKERS.into_iter().chain(SIDECARS).chain(["agent", "dashboard"]) {
        let container = compose.inspect(service).await;
        assert_eq!(container["RestartCount"], 0, "{service} crashed");
        assert_eq!(container["Config"]["User"], "65532:65532", "{service}");
        assert_eq!(container["HostConfig"]["ReadonlyRootfs"], true, "{service}");
        let published = container["HostConfig"]["PortBindings"].as_object().into_iter().flatten();
        for binding in published.flat_map(|(_, bindings)| bindings.as_array()).flatten() {
            assert_eq!(binding["HostIp"], "127.0.0.1", "{service}");
        }
    }
}

/// The fields are dropped in this order.
struct Stack {
    compose: Compose,
    _images: [Image; 3],
    folder: TempDir,
    sidecars: [Port; 2],
    dashboard: Port,
}

impl Stack {
    /// Starts a copy of the files, so that the secrets of a stack in `deploy` are left alone.
    async fn up() -> Self {
        let folder = TempDir::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
        for file in ["compose.yaml", "broker.conf", "sidecar.toml", "setup.sh"] {
            fs::copy(deploy(file), folder.path().join(file)).unwrap();
        }
        let setup = Command::new("sh").arg(folder.path().join("setup.sh")).output().unwrap();
        assert!(setup.status.success(), "{setup:?}");

        let fencepost = Image::builder().program(BINARY, "fencepost");
        let fencepost = fencepost.configured_as(&deploy("Dockerfile")).build();
        let agent = async {
            let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join("images");
            let python = Image::builder().python(&cache).await;
            let agent = python.file(deploy("agent/agent.py"), "/app/agent.py");
            agent.configured_as(&deploy("agent/Dockerfile")).build().await
        };
        let (broker, fencepost, agent) = tokio::join!(Image::broker(), fencepost, agent);
        let (sidecars, dashboard) = ([Port::reserve(), Port::reserve()], Port::reserve());
        let compose = Compose::new(folder.path())
            .variable("BROKER_IMAGE", broker.name())
            .variable("FENCEPOST_IMAGE", fencepost.name())
            .variable("AGENT_IMAGE", agent.name())
            .variable("SIDECAR_1_PORT", sidecars[0].number())
            .variable("SIDECAR_2_PORT", sidecars[1].number())
            .variable("DASHBOARD_PORT", dashboard.number());
        let stack =
            Self { compose, _images: [broker, fencepost, agent], folder, sidecars, dashboard };
        stack.compose.run(&["up", "--detach"]).await;
        stack
    }

    fn bearer(&self, name: &str) -> String {
        let token = fs::read_to_string(self.folder.path().join(format!("secrets/{name}-token")));
        format!("Bearer {}", token.unwrap().trim())
    }

    async fn cli(&self, args: &[&str]) -> Result<Vec<Value>, String> {
        let args = [&["run", "--rm", "-T", "cli", "--json"], args].concat();
        let printed = self.compose.try_run(&args).await.inspect_err(|why| eprintln!("{why}"))?;
        Ok(printed.lines().map(parse).collect())
    }
}

/// Submits 0, 1, 2 and so on, through each sidecar in turn, and each until it is accepted.
struct Load {
    /// The ids, by number.
    accepted: Arc<Mutex<Vec<String>>>,
    stopping: Arc<AtomicBool>,
    /// Gives the longest that a submission took.
    thread: Option<JoinHandle<Duration>>,
}

impl Load {
    fn start(urls: [String; 2], bearer: String) -> Self {
        let mut load = Self { accepted: Arc::default(), stopping: Arc::default(), thread: None };
        let (accepted, stopping) = (load.accepted.clone(), load.stopping.clone());
        load.thread = Some(thread::spawn(move || {
            let (mut urls, mut longest) = (urls.iter().cycle(), Duration::ZERO);
            for number in (0..).take_while(|_| !stopping.load(Ordering::Relaxed)) {
                let start = Instant::now();
                let id = loop {
                    assert!(start.elapsed() < DEADLINE, "no sidecar accepts the task {number}");
                    thread::sleep(SUBMIT_EVERY);
                    if let Some(id) = submit(urls.next().unwrap(), &bearer, number) {
                        break id;
                    }
                };
                longest = longest.max(start.elapsed());
                accepted.lock().unwrap().push(id);
            }
            longest
        }));
        load
    }

    /// Waits until several more tasks have been accepted, and the last of them is done.
    async fn await_results(&self, sidecar: &Http) {
        let later = self.accepted.lock().unwrap().len() + 10;
        let next = || ready(self.accepted.lock().unwrap().get(later).cloned());
        let path = format!("/v1/tasks/{}?wait=5s", eventually("submissions", next).await);
        let is_done = || async { parse(&sidecar.get(&path).await.text)["state"] == "succeeded" };
        eventually("a result", is_done).await;
    }

    /// The numbers by their tasks' ids, and the longest that a submission took.
    fn stop(mut self) -> (BTreeMap<String, u64>, Duration) {
        self.stopping.store(true, Ordering::Relaxed);
        let longest = self.thread.take().unwrap().join().unwrap();
        (self.accepted.lock().unwrap().drain(..).zip(0..).collect(), longest)
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.stopping.store(true, Ordering::Relaxed);
    }
}

/// The task's id, or `None` after a failure that the API says to try again.
fn submit(url: &str, bearer: &str, number: u64) -> Option<String> {
    let config = ureq::Agent::config_builder().proxy(None).timeout_global(Some(DEADLINE));
    let request = config.build().new_agent().post(format!("{url}/v1/tasks"));
    let body = json!({"subject": "math.double", "payload": number}).to_string();
    match request.header("Authorization", bearer).send(body) {
        Ok(reply) => {
            let task = parse(&reply.into_body().read_to_string().ok()?);
            Some(task["id"].as_str().unwrap().to_owned())
        }
        Err(ureq::Error::StatusCode(status)) if status != 503 => panic!("{url} answered {status}"),
        Err(_) => None,
    }
}
