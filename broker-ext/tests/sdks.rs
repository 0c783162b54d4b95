//! Runs the SDKs' own tests and the conformance suite against the binary of this build.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{env, thread};

const LONGEST_RUN: Duration = Duration::from_secs(20 * 60);

/// A tool, and a command that succeeds if it is there.
struct Tool(&'static str, &'static [&'static str]);

const PYTHON: Tool = Tool(
    "Python 3.11 or newer, with venv",
    &["python3", "-c", "import ensurepip, sys; sys.exit(sys.version_info < (3, 11))"],
);
const NODE: [Tool; 3] = [
    Tool(
        "Node 20 or newer",
        &["node", "-e", "process.exit(+(parseInt(process.versions.node) < 20))"],
    ),
    Tool("npm", &["npm", "--version"]),
    Tool("tsc", &["tsc", "--version"]),
];

#[test]
fn python_sdk() {
    if can_run("the Python SDK's tests", &[PYTHON]) {
        Turn::take().pytest("python", &["tests"]);
    }
}

#[test]
fn typescript_sdk() {
    if can_run("the TypeScript SDK's tests", &NODE) {
        let printed = Turn::take().run("typescript", "npm", &["test"]);
        for (_, why) in printed.lines().filter_map(|line| line.split_once("LEFT OUT: ")) {
            left_out(&format!("tests in sdk/typescript: {why}"));
        }
    }
}

#[test]
fn conformance() {
    if !can_run("the conformance suite", &[PYTHON]) {
        return;
    }
    let turn = Turn::take();
    // Otherwise the suite itself reports what it has to leave out.
    if NODE.iter().all(Tool::is_there) {
        turn.run("typescript", "npm", &["run", "build"]);
    }
    // Its tests mostly wait for leases, so more of them can run than there are cores.
    turn.pytest("conformance", &["--numprocesses=4", "--dist=worksteal"]);
}

impl Tool {
    fn is_there(&self) -> bool {
        let output = Command::new(self.1[0]).args(&self.1[1..]).output();
        output.is_ok_and(|output| output.status.success())
    }
}

fn can_run(suite: &str, tools: &[Tool]) -> bool {
    let missing = tools.iter().find(|tool| !tool.is_there());
    missing.inspect(|tool| left_out(&format!("{suite}, for want of {}", tool.0))).is_none()
}

/// Says so on the terminal, and panics where `CI` is set.
fn left_out(what: &str) {
    let in_ci = env::var("CI").is_ok_and(|value| !matches!(&*value, "" | "0" | "false"));
    assert!(!in_ci, "CI may not leave out {what}");
    // The test harness captures `eprintln!`, but not this.
    _ = writeln!(std::io::stderr(), "\nLEFT OUT: {what}");
}

/// The suites share the virtualenv and the TypeScript build, so they take turns, also as processes.
struct Turn {
    scratch: PathBuf,
    _lock: File,
}

impl Turn {
    fn take() -> Self {
        let scratch = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sdks");
        fs::create_dir_all(&scratch).unwrap();
        let lock = File::create(scratch.join("lock")).unwrap();
        lock.lock().unwrap();
        Self { scratch, _lock: lock }
    }

    fn pytest(&self, folder: &str, args: &[&str]) {
        let venv = self.scratch.join("venv");
        self.run("conformance", "python3", &["make_venv.py", venv.to_str().unwrap()]);
        let args = [&["-m", "pytest", "-q", "-rfEs"], args].concat();
        let printed = self.run(folder, venv.join("bin/python"), &args);
        for skipped in printed.lines().filter_map(|line| line.strip_prefix("SKIPPED ")) {
            left_out(&format!("tests in sdk/{folder}: {skipped}"));
        }
    }

    /// Runs a program in a folder of `sdk`, and returns all that it printed.
    fn run(&self, folder: &str, program: impl AsRef<OsStr>, args: &[&str]) -> String {
        let sdk = Path::new(env!("CARGO_MANIFEST_DIR")).with_file_name("sdk");
        // With a pipe, a process that a failed test leaves behind would keep us reading.
        let log = self.scratch.join(format!("{folder}.log"));
        let file = File::create(&log).unwrap();
        let mut command = Command::new(program);
        command.args(args).current_dir(sdk.join(folder));
        command.env("FENCEPOST_BIN", env!("CARGO_BIN_EXE_fencepost"));
        command.env("PYTHONPATH", sdk.join("python/src"));
        command.env("npm_config_update_notifier", "false");
        command.stdin(Stdio::null()).stdout(file.try_clone().unwrap()).stderr(file);

        let (mut child, start) = (command.spawn().unwrap(), Instant::now());
        while child.try_wait().unwrap().is_none() && start.elapsed() < LONGEST_RUN {
            thread::sleep(Duration::from_millis(50));
        }
        _ = child.kill();
        let (status, took) = (child.wait().unwrap(), start.elapsed());
        let printed = String::from_utf8_lossy(&fs::read(log).unwrap()).into_owned();
        assert!(status.success(), "{printed}\n{command:?}\nended with {status} after {took:.0?}");
        printed
    }
}
