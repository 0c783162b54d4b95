//! Running the binary, and looking at what it did.

use std::fs::{self, File};
use std::future::ready;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use fencepost_testkit::{Cluster, DEADLINE, Port, Process, eventually, partitions};
use serde_json::Value;
use tempfile::{NamedTempFile, TempDir};

pub const BINARY: &str = env!("CARGO_BIN_EXE_fencepost");

/// A working directory, and an address that may have a broker.
pub struct Site {
    pub url: String,
    pub cluster: Option<Cluster>,
    dir: TempDir,
    _port: Option<Port>,
}

impl Site {
    /// Nothing listens at its address.
    pub fn offline() -> Self {
        let port = Port::reserve();
        let url = format!("nats://{}", port.address());
        Self { url, cluster: None, dir: TempDir::new().unwrap(), _port: Some(port) }
    }

    /// A broker with this configuration, and no namespace.
    pub async fn bare(config: &str) -> Self {
        let cluster = Cluster::single_with(config).await;
        let url = cluster.url(0).to_owned();
        Self { url, cluster: Some(cluster), dir: TempDir::new().unwrap(), _port: None }
    }

    /// A broker with the default namespace.
    pub async fn new() -> Self {
        let site = Self::bare("").await;
        site.run(&["init", "--partitions", &partitions().to_string()]).await.ok();
        site
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path(name), content).unwrap();
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// The binary, aimed at this site whatever the tester's own environment says.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(BINARY);
        let names = std::env::vars_os().map(|(name, _)| name);
        for name in names.filter(|name| name.as_encoded_bytes().starts_with(b"NATS_")) {
            command.env_remove(name);
        }
        command.env_remove("TRACEPARENT").env("OTEL_SDK_DISABLED", "true");
        command.env_remove("FENCEPOST_NAMESPACE").env_remove("RUST_LOG").env("NATS_URL", &self.url);
        command.env_remove("FENCEPOST_LEASE").env_remove("FENCEPOST_FENCE");
        command.env_remove("FENCEPOST_TASK_ID").env_remove("FENCEPOST_LOG_FORMAT");
        for setting in
            ["CONFIG", "LISTEN", "SOCKET", "TOKEN_FILE", "HTTPS_CERT", "IDENTITY", "ADMINISTRATOR"]
        {
            command.env_remove(format!("FENCEPOST_{setting}"));
        }
        command.args(args).current_dir(&self.dir).stdin(Stdio::null());
        command
    }

    pub async fn run(&self, args: &[&str]) -> Ran {
        run(self.command(args)).await
    }

    /// Runs it with these bytes on stdin.
    pub async fn feed(&self, args: &[&str], input: impl AsRef<[u8]>) -> Ran {
        self.write("stdin", input);
        let mut command = self.command(args);
        command.stdin(File::open(self.path("stdin")).unwrap());
        run(command).await
    }

    /// Submits to the subject `job`, and returns the id.
    pub async fn submit(&self, args: &[&str]) -> String {
        let reply = self.run(&[&["--json", "submit", "job"], args].concat()).await.ok().json();
        reply["id"].as_str().unwrap().to_owned()
    }

    /// Submits to the subject `job`, and returns the task once it has ended.
    pub async fn finish(&self, args: &[&str]) -> Value {
        self.wait(&self.submit(args).await).await
    }

    pub async fn wait(&self, id: &str) -> Value {
        self.run(&["task", "wait", id, "--json"]).await.json()
    }

    pub async fn show(&self, id: &str) -> Value {
        self.run(&["task", "show", id, "--json"]).await.ok().json()
    }

    pub async fn list(&self, args: &[&str]) -> Vec<Value> {
        self.run(&[&["task", "list", "--json"], args].concat()).await.ok().json_lines()
    }

    /// A ready worker that runs a shell script for the subject `job`.
    pub async fn worker(&self, flags: &[&str], script: &str) -> Running {
        let args = [&["work", "job"], flags, &["--", "sh", "-c", script]].concat();
        let worker = Running::start(self.command(&args));
        worker.says("ready").await;
        worker
    }

    /// A ready worker whose script stops at an error, and has the binary as `fp` and `$FP`.
    pub async fn agent(&self, subject: &str, script: &str) -> Running {
        let script = format!("FP='{BINARY}'; fp() {{ \"$FP\" \"$@\"; }}; {script}");
        let worker = Running::start(self.command(&["work", subject, "--", "sh", "-ec", &script]));
        worker.says("ready").await;
        worker
    }

    /// The id of a question in the inbox, once there is one.
    pub async fn question(&self) -> String {
        let first = || async { self.run(&["inbox", "--json"]).await.ok().json_lines().pop() };
        eventually("a question", first).await["id"].as_str().unwrap().to_owned()
    }
}

pub async fn run(command: Command) -> Ran {
    let mut command = tokio::process::Command::from(command);
    let output = tokio::time::timeout(DEADLINE, command.kill_on_drop(true).output()).await;
    let output = output.expect("the command ends").unwrap();
    let [stdout, stderr] =
        [output.stdout, output.stderr].map(|out| String::from_utf8(out).unwrap());
    Ran { code: output.status.code(), stdout, stderr }
}

/// A command that has ended.
#[derive(Debug)]
pub struct Ran {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0, &[])
    }

    /// Checks the exit code, and that stderr has each of `parts`.
    #[track_caller]
    pub fn exits(self, code: i32, parts: &[&str]) -> Self {
        assert_eq!(self.code, Some(code), "{self:#?}");
        assert_has(&self.stderr, parts);
        self
    }

    /// Like [`exits`](Self::exits), and stdout must be empty.
    #[track_caller]
    pub fn refused(self, code: i32, parts: &[&str]) -> Self {
        assert_eq!(self.stdout, "");
        self.exits(code, parts)
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        let mut values = self.json_lines();
        assert_eq!(values.len(), 1, "{self:#?}");
        values.remove(0)
    }

    pub fn json_lines(&self) -> Vec<Value> {
        self.stdout.lines().map(parse).collect()
    }
}

/// A command in the background, with its stderr in a file.
pub struct Running {
    pub process: Process,
    stderr: NamedTempFile,
}

impl Running {
    pub fn start(mut command: Command) -> Self {
        let stderr = NamedTempFile::new().unwrap();
        Self { process: Process::spawn(command.stderr(stderr.reopen().unwrap())), stderr }
    }

    pub fn stderr(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.stderr).unwrap()).into_owned()
    }

    pub async fn says(&self, text: &str) {
        eventually(&format!("{text:?} on stderr"), || ready(self.stderr().contains(text))).await;
    }

    pub async fn exits(&mut self, code: i32) {
        assert_eq!(self.process.wait().await.code(), Some(code), "{}", self.stderr());
    }
}

pub fn parse(line: &str) -> Value {
    serde_json::from_str(line).unwrap_or_else(|error| panic!("{error}: {line}"))
}

#[track_caller]
pub fn assert_has(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is not in: {text}");
    }
}

/// The process ids in a file, one a line, once there are `count` of them.
pub async fn pids(file: &Path, count: usize) -> Vec<u32> {
    eventually("process ids", || async {
        let pids: Vec<_> = fs::read_to_string(file).ok()?.lines().flat_map(str::parse).collect();
        (pids.len() >= count).then_some(pids)
    })
    .await
}

/// The id, parent and state of every process but zombies, which are up to init to reap.
pub fn processes() -> Vec<(u32, u32, String)> {
    let listing = Command::new("ps").args(["-A", "-o", "pid=,ppid=,state="]).output().unwrap();
    let listing = String::from_utf8(listing.stdout).unwrap();
    let rows = listing.lines().map(|row| row.split_whitespace().collect::<Vec<_>>());
    rows.filter(|row| !row[2].starts_with('Z'))
        .map(|row| (row[0].parse().unwrap(), row[1].parse().unwrap(), row[2].to_owned()))
        .collect()
}

pub fn any_alive(pids: &[u32]) -> bool {
    processes().iter().any(|(pid, ..)| pids.contains(pid))
}

pub async fn await_gone(pids: &[u32]) {
    eventually("processes to end", || ready(!any_alive(pids))).await;
}
