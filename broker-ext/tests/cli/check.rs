//! `fencepost check idempotent`

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;

use serde_json::json;

use crate::support::{Ran, Site, assert_has, await_gone, pids};

const ENSURE: &str = "grep -qsx x f || echo x >> f";

async fn check(site: &Site, flags: &[&str], script: &str) -> Ran {
    let observe = if flags.contains(&"--observe") { &[][..] } else { &["--observe", "cat f"] };
    site.run(&[&["check", "idempotent"], observe, flags, &["--", "sh", "-c", script]].concat())
        .await
}

#[tokio::test]
async fn appending_fails_and_ensuring_passes_and_the_users_files_are_left_alone() {
    let site = Site::offline();
    site.write("f", "mine\n");
    let appends = check(&site, &[], "echo x >> f").await.exits(1, &[]);
    assert_has(&appends.stdout, &["twice       differs", "      x\n    + x\n", "not idempotent"]);
    check(&site, &[], ENSURE).await.ok();

    // Scripts are found whether they are run, interpreted or only named.
    site.write("ensure", "#!/bin/sh\n. \"$(dirname \"$0\")/rest.sh\"\n");
    site.write("rest.sh", ENSURE);
    site.write("see.sh", "cat \"$FENCEPOST_CHECK_DIR/f\"");
    fs::set_permissions(site.path("ensure"), Permissions::from_mode(0o755)).unwrap();
    for handler in [&["./ensure"][..], &["sh", "-e", "ensure"], &["env", "sh", "rest.sh"]] {
        let flags = ["--observe", "sh see.sh", "--reset", "rm -f f see.sh", "--kills", "1", "--"];
        site.run(&[&["check", "idempotent"], &flags[..], handler].concat()).await.ok();
    }
    assert_eq!(
        (site.read("f").as_str(), site.path(".").read_dir().unwrap().count()),
        ("mine\n", 4)
    );
}

#[tokio::test]
async fn a_pause_exposes_a_race_and_a_kill_ends_the_whole_tree() {
    let site = Site::offline();
    let flags = ["--json", "--kills", "1"];
    let sleeper = "sh -c 'echo $$ >> \"$FENCEPOST_CHECK_ORIGIN/pids\"; exec sleep 300' >&- 2>&-";
    let races = "grep -qsx x f || { sleep 0.4; echo x >> f; }";
    let marks_first = format!("mkdir mark || exit 0; {sleeper} & (sleep 0.4; echo x >> f)");
    let (races, marks_first) =
        tokio::join!(check(&site, &flags, races), check(&site, &flags, &marks_first));
    for (ran, faulty, diff) in [(races, 1, json!(["  x", "+ x"])), (marks_first, 2, json!(["- x"]))]
    {
        let report = ran.exits(1, &[]).json();
        assert_eq!(report["verdict"], "not_idempotent");
        assert_eq!(report["scenarios"][0]["outcome"], "same");
        assert_eq!(report["scenarios"][faulty]["outcome"], "differs", "{report}");
        assert_eq!(report["scenarios"][faulty]["diff"][0], diff[0]);
    }
    await_gone(&pids(&site.path("pids"), 4).await).await;
}

#[tokio::test]
async fn the_handler_gets_what_work_gives_and_state_elsewhere_needs_a_reset() {
    let site = Site::offline();
    let id = site.run(&["key", "job", "[1]"]).await.ok().stdout;
    let file = "\"$FENCEPOST_CHECK_ORIGIN/log\"";
    let script =
        format!("echo $(cat) $FENCEPOST_TASK_ID $FENCEPOST_ATTEMPT $FENCEPOST_FENCE >> {file}");
    let (observe, reset) = (format!("cat {file}"), format!("rm -f {file}"));
    let flags = ["--observe", &observe, "--payload", "[1]", "--subject", "job", "--kills", "1"];
    let unreset = check(&site, &flags, &script).await.exits(1, &["--reset"]);
    assert_has(&unreset.stdout, &["did not bring the state back", "inconclusive"]);
    let ran = check(&site, &[&flags[..], &["--reset", &reset, "--json"]].concat(), &script).await;
    let expected = [format!("  [1] {} 1 1", id.trim()), format!("+ [1] {} 2 2", id.trim())];
    assert_eq!(ran.json()["scenarios"][0]["diff"], json!(expected));
}

#[tokio::test]
async fn what_cannot_be_checked_is_named() {
    let site = Site::offline();
    let cases: &[(&[&str], &str, &str)] = &[
        (&[], "echo x > g", "saw no effect"),
        (&[], "echo $$ > f", "two single runs left different states"),
        (&[], "printf 'no \\033[2J' >&2; exit 3", "handler failed: exit status: 3: no \\u{1b}"),
        (&["--timeout", "1s"], "sleep 300", "did not end within the timeout of 1s"),
        (&["--reset", "false"], ENSURE, "the reset failed"),
        (&["--observe", "./absent"], ENSURE, "the observer failed: exit status: 127"),
        (&["--observe", "yes"], ENSURE, "more than 1 MiB"),
    ];
    for (flags, script, reason) in cases {
        assert_has(
            &check(&site, flags, script).await.exits(1, &[]).stdout,
            &[reason, "inconclusive"],
        );
    }
    check(&site, &["--payload", "{"], ENSURE).await.refused(2, &["invalid JSON"]);
    check(&site, &["--kills", "0"], ENSURE).await.refused(2, &["--kills"]);
    site.run(&["check", "idempotent", "--", "true"]).await.refused(2, &["--observe"]);
    let absent = ["check", "idempotent", "--observe", "ls", "--", "./absent"];
    site.run(&absent).await.refused(2, &["not found"]);
}
