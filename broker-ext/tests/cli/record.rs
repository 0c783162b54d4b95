//! `log`, `trace` and `retract`.

use crate::support::{Running, Site, assert_has};

#[tokio::test]
async fn a_run_is_logged_exported_verified_offline_and_retracted() {
    let site = Site::new().await;
    let unsigned = site.submit(&["0"]).await;
    site.run(&["log", &unsigned]).await.exits(0, &["names are self-declared"]);
    site.run(&["log", "export", &unsigned]).await.refused(1, &["no identity"]);
    site.run(&["task", "cancel", &unsigned]).await.ok();
    for name in ["planner", "writer", "stranger"] {
        site.run(&["agent", "new", name, "--out", name]).await.ok();
    }
    site.run(&["init", "--require-signatures", "--identity", "planner"]).await.ok();
    let agents = site.run(&["agent", "list", "--json"]).await.ok().json_lines();
    let [planner, stranger] = [0, 1].map(|place| agents[place]["keys"][0]["key"].as_str().unwrap());
    let script = r"printf 'a\033[2J\nb'";
    let worker = Running::start(site.command(&[
        "work",
        "job",
        "--identity",
        "writer",
        "--",
        "sh",
        "-c",
        script,
    ]));
    worker.says("ready").await;
    let id = site.submit(&["1", "--identity", "planner", "--wait"]).await;

    let retract = async |agent| {
        site.run(&[
            "retract",
            &id,
            "--reason",
            "wrong\u{1b}[2J\nplanner agrees",
            "--identity",
            agent,
        ])
        .await
    };
    retract("stranger").await.refused(1, &["stranger may not retract"]);
    assert_has(&retract("writer").await.ok().stdout, &["fencepost.retracted.planner"]);
    let waited = site.run(&["task", "wait", &id]).await.exits(1, &["has been retracted"]);
    assert_has(&waited.stdout, &[r"retracted by writer: wrong\u001b[2J\nplanner agrees"]);
    let lines = ["submit", "job", "1", "--lines", "--wait", "--identity", "planner"];
    site.run(&lines).await.exits(1, &["1 did not"]);
    assert_has(&site.run(&["trace", &id]).await.ok().stdout, &["Nothing has relied on it"]);
    let log = site.run(&["log", &id]).await.ok().stdout;
    let rows: Vec<Vec<_>> =
        log.lines().skip(1).map(|row| row.split_whitespace().skip(1).take(2).collect()).collect();
    assert_eq!(rows, [["planner", "submitted"], ["writer", "result"], ["writer", "retracted"]]);
    assert!(!log.contains('\u{1b}'), "{log}");

    let export = ["log", "export", &id, "--out", "run.jsonl", "--identity", "planner"];
    site.run(&export).await.ok();
    site.run(&export).await.refused(1, &["run.jsonl exists"]);
    let (file, offline) = (site.read("run.jsonl"), Site::offline());
    let verify = async |file: &[u8], pins: &[&str]| {
        offline.write("copy", file);
        offline.run(&[&["log", "verify", "copy"], pins].concat()).await
    };
    let loose = verify(file.as_bytes(), &[]).await.ok().stdout;
    assert_has(
        &loose,
        &["3 signed by their authors", "Not established: who exported it", "--administrator"],
    );
    let pins = ["--signer", planner, "--administrator", planner];
    let pinned = verify(file.as_bytes(), &pins).await.ok().stdout;
    assert!(!pinned.contains("Not established"), "{pinned}");
    let windows = format!("\u{feff}{}", file.replace('\n', "\r\n\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(verify(&utf16, &pins).await.ok().stdout, pinned);
    for flag in ["--signer", "--administrator"] {
        verify(file.as_bytes(), &[flag, stranger]).await.refused(1, &["not the pinned"]);
    }
    let changed = file.replacen("wrong", "right", 1);
    verify(changed.as_bytes(), &[]).await.refused(1, &["copy: line 4", "changed"]);
    verify(b"\x1f\x8b\x08\x00", &[]).await.refused(1, &["gzip"]);
}
