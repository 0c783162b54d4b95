//! Pauses, bulk changes, completions, contexts and JSON logs.

use serde_json::json;

use crate::support::{BINARY, Running, Site, assert_has, parse, run};

#[tokio::test]
async fn an_operator_pauses_cancels_retries_and_resumes() {
    let site = Site::new().await;
    let _worker = site.worker(&[], "cat").await;
    site.run(&["pause", "*", "--reason", "a\u{1b}[2Jb"]).await.exits(0, &["deadlines go on"]);
    assert_has(&site.run(&["paused"]).await.ok().stdout, &["*", r"a\u001b[2Jb"]);
    site.run(&["resume", "job"]).await.refused(1, &["still paused", "resume '*'"]);
    let ids = [site.submit(&["1"]).await, site.submit(&["2"]).await];

    site.run(&["task", "cancel"]).await.refused(2, &["--subject"]);
    site.run(&["task", "cancel", &ids[0], "--dry-run"]).await.refused(2, &["cannot be used"]);
    let cancel = ["task", "cancel", "--subject", "job"];
    site.run(&cancel).await.refused(1, &["cancel 2 tasks", "--yes"]);
    let dry = site.run(&[&cancel[..], &["--dry-run"]].concat()).await;
    assert_has(&dry.exits(0, &["would cancel 2 tasks"]).stdout, &[&ids[0], &ids[1]]);
    #[cfg(target_os = "linux")]
    for (answer, code, left) in [("\n", 1, 2), ("y\n", 0, 0)] {
        use rustix::pty::{OpenptFlags, ioctl_tiocgptpeer, openpt, unlockpt};

        let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
        let keyboard = openpt(flags).unwrap();
        unlockpt(&keyboard).unwrap();
        let (mut command, terminal) =
            (site.command(&cancel), || ioctl_tiocgptpeer(&keyboard, flags));
        command.stdin(terminal().unwrap()).stderr(terminal().unwrap());
        rustix::io::write(&keyboard, answer.as_bytes()).unwrap();
        let mut asked = fencepost_testkit::Process::spawn(&mut command);
        assert_eq!(asked.wait().await.code(), Some(code));
        assert_eq!(site.list(&["--state", "queued", "--newer-than", "1h"]).await.len(), left);
    }
    site.run(&[&cancel[..], &["--yes"]].concat()).await.ok();

    let retry = ["task", "retry", "--state", "cancelled", "--error", "on request", "-y", "--json"];
    let retried = site.run(&retry).await.exits(0, &["retried 2 tasks; 0 refused"]).json_lines();
    assert!(retried.contains(&json!({"id": ids[0], "was": "cancelled", "done": true})));
    site.run(&["resume", "*"]).await.ok();
    assert_eq!(site.wait(&ids[1]).await["result"], 2);
}

#[tokio::test]
async fn a_named_context_reaches_a_worker_and_its_commands_and_logs_are_json() {
    let site = Site::bare("authorization { user: writer, password: hunter2 }").await;
    let nowhere = Site::offline();
    std::fs::create_dir_all(site.path("nats/context")).unwrap();
    let save = |name: &str, text: String| site.write(&format!("nats/context/{name}.json"), text);
    let good = json!({"url": site.url, "user": "writer", "password": "hunter2", "creds": ""});
    save("good", format!("\u{feff}{good:#}\r\n"));
    save("far", good.to_string().replace(&site.url, &nowhere.url));
    save("odd", json!({"password": "hunter2", "socks_proxy": nowhere.url}).to_string());
    save("seed", json!({"nkey": "hunter2"}).to_string());
    save("torn", r#""hunter2""#.to_owned());
    site.write("nats/context.txt", "good");
    let command = |args: &[&str]| {
        let mut command = site.command(args);
        command.env("XDG_CONFIG_HOME", site.path(""));
        command
    };
    // The variable's server wins over the context's, and the selected context is not used.
    run(command(&["init", "--context", "far"])).await.ok();
    run(command(&["paused"])).await.refused(1, &[]);
    let bad = [("odd", "socks_proxy"), ("seed", "no file"), ("torn", "JSON"), ("x", "context ls")];
    for (name, why) in bad {
        let ran = run(command(&["paused", "--context", name])).await.refused(1, &[why]);
        assert!(!ran.stderr.contains("hunter2"));
    }

    let script = format!("printf 'one\\ntwo' >&2; XDG_CONFIG_HOME=/none '{BINARY}' paused --json");
    let mut work = command(&["work", "job", "--", "sh", "-ec", &script]);
    work.env_remove("NATS_URL").env("NATS_CONTEXT", "good").env("FENCEPOST_LOG_FORMAT", "json");
    let worker = Running::start(work);
    worker.says("ready").await;
    run(command(&["submit", "job", "1", "--wait", "--context", "good"])).await.ok();
    let logged = worker.stderr();
    let lines: Vec<_> = logged[..logged.rfind('\n').unwrap()].lines().map(parse).collect();
    let of_command = lines.iter().filter(|line| line["target"] == "command");
    assert_eq!(of_command.map(|line| &line["message"]).collect::<Vec<_>>(), ["one", "two"]);
    let failed = site.run(&["task", "show", "nope", "--log-format", "json"]).await.refused(1, &[]);
    assert_eq!(parse(&failed.stderr)["level"], "error");
}

#[tokio::test]
async fn completions_need_no_broker() {
    let site = Site::offline();
    for shell in ["bash", "zsh", "fish"] {
        assert_has(&site.run(&["completions", shell]).await.ok().stdout, &["older-than", "resume"]);
    }
}
