//! Nothing that a command starts outlives it.

use std::future::pending;
use std::path::Path;
use std::time::{Duration, Instant};

use fencepost::process::{Command, Ending};
use tempfile::tempdir;
use tokio::time::sleep;

use crate::support::{DEADLINE, all_gone, await_gone, pids, rerun, rerun_dir, sh};

/// Ways to start a descendant that writes its id to `pids` and sleeps.
const DESCENDANTS: &[&str] = &[
    r#"sh -c "$NAP" &"#,
    r#"(sh -c "$NAP" &)"#,
    #[cfg(target_os = "linux")]
    r#"setsid sh -c "$NAP" &"#,
    #[cfg(target_os = "linux")]
    r#"(setsid sh -c "$NAP" >/dev/null 2>&1 &)"#,
];

fn family(dir: &Path, first: &str, last: &str) -> Command {
    let script = format!("{first}\n{}\n{last}", DESCENDANTS.join("\n"));
    sh(dir, &script).env("NAP", "echo $$ >>pids; exec sleep 300")
}

async fn born(dir: &Path) -> Vec<u32> {
    pids(dir, DESCENDANTS.len()).await
}

#[tokio::test]
async fn stop_ends_the_tree_with_sigterm_and_spares_others() {
    let (dir, other) = (tempdir().unwrap(), tempdir().unwrap());
    let bystander = tokio::spawn(family(other.path(), "", "wait").capture(0, pending()));
    let command = family(dir.path(), "trap 'echo tidied; exit' TERM", "wait");
    let stop = async { drop(tokio::join!(born(dir.path()), born(other.path()))) };

    let start = Instant::now();
    let output = command.grace(2 * DEADLINE).capture(99, stop).await.unwrap();
    assert!(start.elapsed() < DEADLINE);
    assert_eq!(output.ending, Ending::Stopped);
    assert_eq!(output.stdout, b"tidied\n");
    assert!(all_gone(&born(dir.path()).await));
    assert!(born(other.path()).await.iter().all(|&pid| !all_gone(&[pid])));
    bystander.abort();
}

#[tokio::test]
async fn a_tree_that_ignores_sigterm_is_killed_after_the_grace() {
    let dir = tempdir().unwrap();
    let grace = Duration::from_millis(300);
    let mut stopped = None;
    let stop = async {
        born(dir.path()).await;
        stopped = Some(Instant::now());
    };
    let command = family(dir.path(), "trap '' TERM", "wait").grace(grace);
    assert_eq!(command.inherit(stop).await.unwrap(), Ending::Stopped);
    assert!(stopped.unwrap().elapsed() >= grace);
    assert!(all_gone(&born(dir.path()).await));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn ancestry_finds_a_stubborn_child_with_no_marker_in_another_session() {
    let dir = tempdir().unwrap();
    let script = r#"setsid env -i sh -c 'trap "" TERM; echo $$ >pids; exec sleep 300' & wait"#;
    let command = sh(dir.path(), script).grace(Duration::from_millis(50));
    let stop = async { drop(pids(dir.path(), 1).await) };
    command.capture(0, stop).await.unwrap();
    assert!(all_gone(&pids(dir.path(), 1).await));
}

#[tokio::test]
async fn leftovers_of_a_finished_command_are_ended() {
    let dir = tempdir().unwrap();
    let count = DESCENDANTS.len();
    let last = format!("until [ $(wc -l <pids) -eq {count} ]; do sleep 0.01; done; echo done");
    let command = family(dir.path(), ": >pids", &last);
    let output = command.capture(99, sleep(DEADLINE)).await.unwrap();
    assert!(matches!(output.ending, Ending::Exited(status) if status.success()));
    assert_eq!(output.stdout, b"done\n");
    assert!(all_gone(&born(dir.path()).await));
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn a_daemon_that_is_still_starting_when_the_command_exits_is_ended() {
    let dir = tempdir().unwrap();
    let start = Instant::now();
    for _ in 0..100 {
        let script = "exec >/dev/null 2>&1; setsid env env sleep 300 & echo $! >>pids";
        sh(dir.path(), script).grace(DEADLINE).capture(0, pending()).await.unwrap();
    }
    assert!(start.elapsed() < DEADLINE, "a daemon missed its SIGTERM");
    assert!(all_gone(&pids(dir.path(), 100).await));
}

#[tokio::test]
async fn dropping_the_future_kills_the_tree() {
    let dir = tempdir().unwrap();
    let pids = tokio::select! {
        _ = family(dir.path(), "trap '' TERM", "wait").capture(0, pending()) => unreachable!(),
        pids = born(dir.path()) => pids,
    };
    await_gone(&pids).await;
}

#[tokio::test]
async fn the_tree_dies_when_we_are_killed() {
    if let Some(dir) = rerun_dir() {
        // Without the marker, only the process group gives this child away.
        let command = family(&dir, r#"env -i sh -c "$NAP" &"#, "wait");
        command.capture(0, sleep(2 * DEADLINE)).await.unwrap();
        return;
    }
    let dir = tempdir().unwrap();
    let mut parent = rerun("tree::the_tree_dies_when_we_are_killed", dir.path());
    let mut parent = parent.spawn().unwrap();
    let pids = pids(dir.path(), DESCENDANTS.len() + 1).await;
    parent.kill().await.unwrap();
    await_gone(&pids).await;
}
