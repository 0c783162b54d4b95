//! `submit --lines`

use std::io::Write;
use std::process::Stdio;

use fencepost_testkit::eventually;
use serde_json::Value;

use crate::support::{Running, Site, parse};

const SUBMIT: &[&str] = &["submit", "job", "-", "--lines", "--json"];

fn numbers(count: usize) -> String {
    (0..count).map(|n| format!("{n}\n")).collect()
}

fn column(values: &[Value], field: &str) -> Vec<String> {
    values.iter().map(|value| value[field].to_string()).collect()
}

#[tokio::test]
async fn replies_come_in_input_order_and_a_rerun_is_harmless() {
    let site = Site::new().await;
    let ids = site.feed(&["key", "job", "-", "--lines", "--json"], numbers(1000)).await.ok();
    for summary in ["1000 new, 0 duplicate, 0 refused\n", "0 new, 1000 duplicate, 0 refused\n"] {
        let ran = site.feed(SUBMIT, numbers(1000)).await.ok();
        assert_eq!(column(&ran.json_lines(), "id"), column(&ids.json_lines(), "id"));
        assert_eq!(ran.stderr, summary);
    }
    assert_eq!(site.list(&[]).await.len(), 1000);
}

#[tokio::test]
async fn bad_lines_are_named_and_the_rest_go_on() {
    let site = Site::new().await;
    site.run(&["init", "--max-payload", "1KiB"]).await.ok();
    let long = "1".repeat(2000);
    let lines: [&[u8]; 8] =
        [b"{", b"{\"n\":1}", b"", b"\"\xe9\"", long.as_bytes(), b"{}", b"{\"n\":2}", b"{\"n\":1}"];
    let ran = site.feed(&[SUBMIT, &["--key-field", "/n"]].concat(), lines.join(&b'\n')).await;
    let causes = ["line 1: invalid JSON", "line 4: invalid UTF-8", "line 5: longer", "line 6: key"];
    let ran = ran.exits(1, &causes).exits(1, &["2 new, 1 duplicate, 4 refused"]);
    assert_eq!(column(&ran.json_lines(), "duplicate"), ["false", "false", "true"]);
}

#[tokio::test]
async fn a_fault_of_the_whole_input_gets_one_message() {
    let site = Site::new().await;
    let late = site.feed(&[SUBMIT, &["--deadline", "30d"]].concat(), numbers(1000)).await;
    assert_eq!(late.refused(1, &["deadline"]).stderr.lines().count(), 1);
    for indented in ["[\n1,\n2\n]\n", "{\n  \"tags\": [\n    \"a\"\n  ]\n}\n"] {
        site.feed(SUBMIT, indented).await.refused(1, &["spread over several lines"]);
    }
    assert!(site.list(&[]).await.is_empty());
}

#[tokio::test]
async fn a_slow_pipe_is_answered_line_by_line_until_the_broker_goes() {
    let mut site = Site::new().await;
    let mut command = site.command(SUBMIT);
    command.stdin(Stdio::piped());
    let mut submit = Running::start(command);
    let mut stdin = submit.process.stdin();
    for (line, duplicate) in [("1", false), ("2", false), ("1", true)] {
        writeln!(stdin, "{line}").unwrap();
        assert_eq!(parse(&submit.process.line().await)["duplicate"], duplicate);
    }
    site.cluster.as_mut().unwrap().kill(0).await;
    stdin.write_all(numbers(1000).as_bytes()).unwrap();
    submit.exits(1).await;
    let stderr = submit.stderr();
    let errors: Vec<_> = stderr.lines().filter(|line| !line.starts_with("warning:")).collect();
    assert!(matches!(errors[..], [only] if only.contains("stopped at line 4")), "{stderr}");
}

#[tokio::test]
async fn wait_submits_everything_while_the_first_task_is_unfinished() {
    let site = Site::new().await;
    site.write("in", numbers(300));
    let args = ["submit", "job", "@in", "--lines", "--wait", "--json", "--attempts", "1"];
    let mut submit = Running::start(site.command(&args));
    eventually("every submission", || async { site.list(&[]).await.len() == 300 }).await;
    let _worker = site.worker(&["--concurrency", "8"], "grep -vx 13").await;
    let tasks: Vec<_> = submit.process.remaining_lines().await.iter().map(|l| parse(l)).collect();
    assert_eq!(column(&tasks, "payload").join("\n") + "\n", numbers(300));
    assert_eq!((&tasks[12]["result"], &tasks[13]["state"]), (&12.into(), &"failed".into()));
    submit.exits(1).await;
    submit.says("300 new, 0 duplicate, 0 refused; 299 succeeded, 1 did not").await;
}

#[tokio::test]
async fn a_closed_stdout_loses_no_task_and_is_no_error() {
    let site = Site::new().await;
    site.write("in", numbers(600));
    for args in [&["submit", "job", "@in", "--lines"][..], &["task", "list"], &["--help"]] {
        let mut command = tokio::process::Command::from(site.command(args));
        let closed = std::io::pipe().unwrap().1;
        let mut child =
            command.stdout(closed).stderr(Stdio::null()).kill_on_drop(true).spawn().unwrap();
        let status = eventually("its exit", || std::future::ready(child.try_wait().unwrap())).await;
        assert!(status.success(), "{args:?}");
    }
    assert_eq!(site.list(&[]).await.len(), 600);
}

#[tokio::test]
async fn raw_lines_are_tasks_without_their_line_ends() {
    let site = Site::new().await;
    site.feed(&[SUBMIT, &["--raw"]].concat(), "one\r\n").await.ok();
    assert_eq!(site.list(&[]).await[0]["payload_base64"], "b25l");
}
