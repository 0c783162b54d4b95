//! `fencepost step`, with workers that are killed.

use std::fs;

use serde_json::{Value, json};

use crate::support::{BINARY, Site, assert_has, await_gone, pids};

/// The first time that it is reached, this notes the shell's id and hangs.
const HANG_ONCE: &str = "[ -e hung ] || { echo $$ > hung; sleep 600; }";
const EFFECT: &str = "echo $FENCEPOST_IDEMPOTENCY_KEY >> calls";

/// Runs the script for one task, kills its worker where it hangs, and lets another take over.
async fn kill_and_take_over(site: &Site, script: &str) -> (Value, crate::support::Running) {
    let mut doomed = site.worker(&["--lease", "2s"], script).await;
    let id = site.submit(&["1"]).await;
    let hung = pids(&site.path("hung"), 1).await;
    // The step is frozen first, so that it cannot record its end while the worker dies.
    let step = pids(&site.path("step"), 1).await[0];
    let step = rustix::process::Pid::from_raw(step as i32).unwrap();
    if crate::support::any_alive(&[step.as_raw_pid() as u32]) {
        rustix::process::kill_process(step, rustix::process::Signal::STOP).unwrap();
    }
    doomed.process.kill().await;
    await_gone(&hung).await;
    let heir = site.worker(&[], script).await;
    (site.wait(&id).await, heir)
}

fn step(flags: &str, effect: &str) -> String {
    format!("'{BINARY}' step run pay {flags} -- sh -c 'echo $PPID > step; {EFFECT}; {effect}'")
}

fn calls(site: &Site) -> Vec<String> {
    fs::read_to_string(site.path("calls")).unwrap().lines().map(String::from).collect()
}

#[tokio::test]
async fn e1_a_recorded_step_is_replayed_with_no_call() {
    let site = Site::new().await;
    let script = format!("{}; {HANG_ONCE}", step("--input 5", r#"printf "paid \033\n\n"; cat"#));
    let (task, _heir) = kill_and_take_over(&site, &script).await;
    assert_eq!((&task["result"], &task["attempts"]), (&json!("paid \u{1b}\n\n5"), &json!(2)));
    assert_eq!(calls(&site).len(), 1);
    let listed = site.run(&["step", "list", task["id"].as_str().unwrap()]).await.ok();
    assert_has(&listed.stdout, &["pay", "done", &calls(&site)[0], r"paid \u001b"]);
}

#[tokio::test]
async fn e1_an_effect_with_no_record_is_repeated_with_the_same_key() {
    let site = Site::new().await;
    let (task, _heir) = kill_and_take_over(&site, &step("", &format!("{HANG_ONCE}; echo 7"))).await;
    let calls = calls(&site);
    assert_eq!((&task["result"], calls.len(), calls[0].len()), (&json!(7), 2, 32));
    assert_eq!(calls[0], calls[1]);
}

#[tokio::test]
async fn e1_an_unsafe_effect_with_no_record_is_held_until_it_is_settled() {
    let site = Site::new().await;
    let script = format!("{} || echo swallowed", step("--unsafe-to-repeat", HANG_ONCE));
    let (task, _heir) = kill_and_take_over(&site, &script).await;
    let id = task["id"].as_str().unwrap();
    assert_eq!(task["history"][1]["cause"], "outcome_unknown", "{task}");
    assert_has(task["error"].as_str().unwrap(), &["outcome unknown", "step settle", "\"pay\""]);
    assert_eq!(site.run(&["step", "list", id, "--json"]).await.ok().json()["state"], "unknown");

    site.run(&["step", "settle", id, "pay"]).await.refused(2, &["--not-done"]);
    site.run(&["step", "settle", id, "pay", "--result", "{"]).await.refused(1, &["--result"]);
    site.run(&["step", "settle", id, "pay", "--result", r#"{"receipt":9}"#]).await.ok();
    assert_eq!((&site.wait(id).await["result"], calls(&site).len()), (&json!({"receipt": 9}), 1));
}

#[tokio::test]
async fn a_failed_unsafe_command_runs_again_only_if_it_is_known_not_to_have_acted() {
    let site = Site::new().await;
    let effect = "case $(($(wc -l < calls))) in 1) exit 7;; 2) exit 28;; *) echo 1;; esac";
    let _worker = site.worker(&[], &step("--unsafe-to-repeat --not-done-status 7", effect)).await;
    let task = site.finish(&["1"]).await;
    assert_has(task["error"].as_str().unwrap(), &["outcome unknown", "exit status 28"]);
    let id = task["id"].as_str().unwrap();
    site.run(&["step", "settle", id, "pay", "--not-done"]).await.refused(1, &["--run 2"]);
    site.run(&["step", "settle", id, "pay", "--not-done", "--run", "2"]).await.ok();
    assert_eq!((&site.wait(id).await["result"], calls(&site).len()), (&json!(1), 3));
}

#[tokio::test]
async fn two_processes_that_call_one_step_run_it_once() {
    let site = Site::new().await;
    let call = step("--json", "echo hello");
    let _worker = site.worker(&[], &format!("{call} > a & {call} > b; wait; cat a b")).await;
    let task = site.finish(&["1"]).await;
    let replies = task["result"].as_str().unwrap();
    assert_has(replies, &[r#""replayed":true"#, r#""replayed":false"#, r#""stdout":"hello\n""#]);
    assert_eq!(calls(&site).len(), 1);
    site.run(&["step", "run", "a", "--", "true"]).await.refused(1, &["fencepost work"]);
}
