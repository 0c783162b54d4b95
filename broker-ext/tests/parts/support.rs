//! What the tests share.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use fencepost::process;

/// Only a failing test waits this long.
pub const DEADLINE: Duration = Duration::from_secs(60);
const ROLE: &str = "FENCEPOST_TEST_DIR";

pub async fn eventually<T>(what: &str, mut check: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = check() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "waited in vain for {what}");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

/// A shell script that runs in `dir`.
pub fn sh(dir: &Path, script: &str) -> process::Command {
    process::Command::new(["sh", "-c", script]).current_dir(dir)
}

/// The ids in `dir/pids`, once there are `count` of them.
pub async fn pids(dir: &Path, count: usize) -> Vec<u32> {
    eventually("process ids", || {
        let text = std::fs::read_to_string(dir.join("pids")).ok()?;
        let pids: Vec<_> = text.lines().flat_map(str::parse).collect();
        (pids.len() >= count).then_some(pids)
    })
    .await
}

/// Zombies count as gone: reaping orphans is up to init.
pub fn all_gone(pids: &[u32]) -> bool {
    pids.iter().all(|pid| {
        let state = if cfg!(target_os = "linux") {
            let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
            stat.rsplit(')').next().unwrap().to_owned()
        } else {
            let args = ["-o", "state=", "-p", &pid.to_string()];
            String::from_utf8(Command::new("ps").args(args).output().unwrap().stdout).unwrap()
        };
        matches!(state.trim().chars().next(), None | Some('Z' | 'X'))
    })
}

pub async fn await_gone(pids: &[u32]) {
    eventually("processes to end", || all_gone(pids).then_some(())).await;
}

/// A second process that runs only the named test, where [`rerun_dir`] is `dir`.
pub fn rerun(test: &str, dir: &Path) -> tokio::process::Command {
    let mut command = tokio::process::Command::new(std::env::current_exe().unwrap());
    command.args(["--exact", test, "--nocapture"]);
    command.env(ROLE, dir).kill_on_drop(true);
    command.stdout(std::process::Stdio::null());
    command
}

/// `Some` in a process that [`rerun`] started.
pub fn rerun_dir() -> Option<std::path::PathBuf> {
    std::env::var_os(ROLE).map(Into::into)
}

/// A script that answers `--version` as a server would.
pub fn fake_server(version: &str) -> String {
    format!("#!/bin/sh\necho 'nats-server: v{version}'\n")
}

#[track_caller]
pub fn assert_fails<T: std::fmt::Debug>(result: anyhow::Result<T>, parts: &[&str]) {
    let message = result.unwrap_err().to_string();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}
