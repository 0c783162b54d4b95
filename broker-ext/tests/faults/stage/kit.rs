//! What both stages share: the tools at hand, the run's files, and how each client is started.

use std::io::Write;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::{env, fs};

use fencepost_testkit::containers::{self, Python};

use super::{Node, SIDES, Side};
use crate::agent::{self, Orders};
use crate::settings::Settings;

const TOKEN: &str = "the-token-of-the-fault-suite";

pub struct Kit {
    pub in_containers: bool,
    pub has_python: bool,
    pub faketime: Option<PathBuf>,
    /// Containers have it at the same path.
    pub folder: PathBuf,
    /// What a broker's disk must have room for.
    pub tasks: usize,
    seed: u64,
    rate: f64,
}

/// What differs between the stages, for one client.
pub struct Wiring {
    pub broker_urls: Vec<String>,
    pub sidecars: [SocketAddr; 2],
    pub faketime: Option<PathBuf>,
}

/// The arguments and the environment of a client's program.
pub struct Launch {
    pub args: Vec<String>,
    pub env: Vec<(&'static str, String)>,
}

impl Kit {
    /// Says what has to be left out.
    pub fn gather(folder: &Path, settings: &Settings) -> Self {
        let no_containers = if settings.local {
            Some("since FENCEPOST_FAULT_LOCAL is set")
        } else if !containers::has_engine() {
            Some("for want of Linux with a local Docker engine that runs as root")
        } else {
            which::which("ip").is_err().then_some("for want of iproute2")
        };
        if let Some(why) = no_containers {
            left_out(&format!("containers and the full disk, {why}; the rest use local processes"));
        }
        let (has_python, faketime) = (Python::is_available(), find_faketime());
        if !has_python {
            left_out("the Python agents, for want of Python 3.10 or newer with pip");
        }
        if faketime.is_none() {
            left_out("the skewed clocks, for want of libfaketime");
        }
        let span = settings.long.map_or(0.0, |long| long.span.as_secs_f64());
        let tasks = settings.long.map_or(0, |long| long.tasks).max((span * settings.rate) as usize);
        let kit = Self {
            in_containers: no_containers.is_none(),
            has_python,
            faketime,
            folder: folder.to_owned(),
            tasks,
            seed: settings.seed,
            rate: settings.rate,
        };
        fs::create_dir(kit.histories()).unwrap();
        fs::write(folder.join("agent.py"), agent::PYTHON).unwrap();
        fs::write(folder.join("token"), TOKEN).unwrap();
        kit
    }

    /// The sidecars and the agents.
    pub fn clients(&self) -> Vec<Node> {
        let all = [Node::Sidecar, Node::Rust, Node::Python].map(|role| SIDES.map(role));
        let is_there = |node: &Node| self.has_python || !matches!(node, Node::Python(_));
        all.into_iter().flatten().filter(is_there).collect()
    }

    pub fn agents(&self) -> Vec<Node> {
        self.clients().into_iter().filter(|node| node.is_agent()).collect()
    }

    pub fn histories(&self) -> PathBuf {
        self.folder.join("histories")
    }

    pub fn drain(&self) -> PathBuf {
        self.folder.join("drain")
    }

    pub fn log(&self, node: Node) -> PathBuf {
        self.folder.join(format!("{node}.log"))
    }

    /// The file that says how far a client's wall clock is off.
    pub fn clock(&self, node: Node) -> PathBuf {
        self.folder.join(format!("{node}.clock"))
    }

    /// Where pip keeps the SDK's dependencies.
    pub fn cache() -> PathBuf {
        Path::new(env!("CARGO_TARGET_TMPDIR")).join("images")
    }

    /// The limit is above any disk's size here, so that it is the disk that says no.
    pub fn broker_config(&self, index: usize) -> String {
        let log = self.log(Node::Broker(index));
        format!("jetstream {{ sync_interval: always, max_file_store: 1TB }}\nlog_file: {log:?}\n")
    }

    pub fn launch(&self, node: Node, wiring: &Wiring) -> Launch {
        let path = |name: &str| self.folder.join(name).display().to_string();
        let brokers = ("NATS_URL", wiring.broker_urls.join(","));
        let (args, mut env) = match node {
            Node::Broker(_) => unreachable!("each stage starts its own brokers"),
            Node::Rust(_) => {
                let args = ["--exact", crate::THIS_TEST, "--nocapture"].map(String::from);
                (args.into(), vec![brokers, self.orders(node)])
            }
            Node::Sidecar(side) => {
                let listen = format!("--listen={}", wiring.sidecars[side as usize]);
                let token = format!("--token-file={}", path("token"));
                (vec!["sidecar".into(), listen, token, "--drain-timeout=1s".into()], vec![brokers])
            }
            Node::Python(side) => {
                let mut urls = [side, Side::Steady]
                    .map(|side| format!("http://{}", wiring.sidecars[side as usize]))
                    .to_vec();
                urls.dedup();
                let access = [("FENCEPOST_URL", urls.join(",")), ("FENCEPOST_TOKEN", TOKEN.into())];
                (vec![path("agent.py")], [&access[..], &[self.orders(node)]].concat())
            }
        };
        if let Some(library) = &wiring.faketime {
            env.extend([
                ("LD_PRELOAD", library.display().to_string()),
                ("FAKETIME_TIMESTAMP_FILE", self.clock(node).display().to_string()),
                ("FAKETIME_CACHE_DURATION", "1".into()),
                ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
                ("FAKETIME_FORCE_MONOTONIC_FIX", "0".into()),
            ]);
        }
        Launch { args, env }
    }

    fn orders(&self, node: Node) -> (&'static str, String) {
        let agents = self.agents();
        let place = agents.iter().position(|agent| *agent == node).expect("it is an agent");
        let orders = Orders {
            name: node.to_string(),
            seed: self.seed.wrapping_add(1 + place as u64),
            rate: self.rate / agents.len() as f64,
            histories: self.histories(),
            drain: self.drain(),
        };
        (Orders::VARIABLE, serde_json::to_string(&orders).unwrap())
    }
}

fn find_faketime() -> Option<PathBuf> {
    let multiarch = format!("/usr/lib/{}-linux-gnu", env::consts::ARCH);
    let folders = [&*multiarch, "/usr/lib", "/usr/lib64", "/usr/local/lib"];
    let paths = folders.map(|folder| Path::new(folder).join("faketime/libfaketimeMT.so.1"));
    paths.into_iter().find(|path| path.is_file())
}

/// Says so on the terminal, and panics where `CI` is set.
fn left_out(what: &str) {
    let in_ci = env::var("CI").is_ok_and(|value| !matches!(&*value, "" | "0" | "false"));
    assert!(!in_ci, "CI may not leave out of the fault suite: {what}");
    // The test harness captures `eprintln!`, but not this.
    _ = writeln!(std::io::stderr(), "\nLEFT OUT: of the fault suite, {what}");
}
