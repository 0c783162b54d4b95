//! Identities, policies, inputs, checks and votes.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use serde_json::{Value, json};

use crate::support::{BINARY, Ran, Running, Site, assert_has};

/// Runs these words, and then `more`, as an agent.
async fn by(site: &Site, agent: &str, words: &str, more: &[&str]) -> Ran {
    let file = format!("{agent}.key");
    let args =
        ["--identity", &file].into_iter().chain(words.split(' ')).chain(more.iter().copied());
    site.run(&args.collect::<Vec<_>>()).await
}

async fn anonymous(site: &Site, words: &str) -> Ran {
    site.run(&words.split(' ').collect::<Vec<_>>()).await
}

/// A namespace that requires signatures, whose administrator is `planner`.
async fn signed(agents: &[&str]) -> Site {
    let site = Site::new().await;
    for name in ["planner"].iter().chain(agents) {
        anonymous(&site, &format!("agent new {name} --out {name}.key --family f-{name}"))
            .await
            .ok();
    }
    by(&site, "planner", "init --require-signatures", &[]).await.ok();
    site
}

/// A ready worker, whose script has the binary as `fp`.
async fn serve(site: &Site, agent: &str, words: &str, script: &str) -> Running {
    let script = format!("fp() {{ '{BINARY}' \"$@\"; }}; {script}");
    let words = format!("--identity {agent}.key work {words} -- sh -ec");
    let args: Vec<_> = words.split(' ').chain([&*script]).collect();
    let worker = Running::start(site.command(&args));
    worker.says("ready").await;
    worker
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

#[tokio::test]
async fn an_agent_and_its_key_file_come_and_go_together() {
    let site = Site::new().await;
    let stray = site.submit(&["1"]).await;
    anonymous(&site, "init --require-signatures").await.refused(1, &["agent new admin --out"]);
    let admin = anonymous(&site, "agent new admin --out admin.key --json").await.ok().json();
    let (key, seed) = (text(&admin["keys"][0]["key"]), site.read("admin.key"));
    assert_eq!(fs::metadata(site.path("admin.key")).unwrap().permissions().mode() & 0o777, 0o600);
    anonymous(&site, "agent new writer --out writer.key").await.ok();
    anonymous(&site, "agent new other --out admin.key").await.refused(1, &["never replaced"]);
    anonymous(&site, "agent new other --out no/other.key").await.refused(1, &["cannot write"]);
    anonymous(&site, "agent new admin --out spare.key").await.refused(1, &["admin exists"]);
    anonymous(&site, "agent rotate nobody --out spare.key").await.refused(1, &["no agent"]);
    let slip = site.run(&["agent", "register", "other", seed.trim()]).await.refused(1, &["a seed"]);
    assert!(!slip.stderr.contains(seed.trim()));

    let said = ["agent admin", &format!("ADMINISTRATOR={key}"), "vouched", "writer", "set aside"];
    by(&site, "admin", "init --require-signatures", &[]).await.exits(0, &said);
    assert!(
        !by(&site, "admin", "init --require-signatures", &[]).await.ok().stderr.contains("vouched")
    );
    by(&site, "writer", "agent new other --out spare.key", &[])
        .await
        .refused(1, &["only the administrator"]);
    assert!(!site.path("spare.key").exists() && site.read("admin.key") == seed);
    anonymous(&site, "keeper").await.refused(1, &["requires signatures", "--identity"]);
    assert_eq!(by(&site, "writer", "task list", &[]).await.ok().stdout, "");
    assert_has(&anonymous(&site, "set-aside").await.ok().stdout, &[&stray, "unsigned"]);

    by(&site, "admin", "agent rotate admin --out next.key", &[])
        .await
        .exits(0, &["only the new key"]);
    let utf16 = format!("\u{feff}{}\r\n\r\n", site.read("next.key").trim());
    site.write("next.key", utf16.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    by(&site, "next", "agent retire writer", &[]).await.exits(0, &["its results stand"]);
    by(&site, "next", "agent revoke writer --administrator", &[key])
        .await
        .exits(0, &["queued tasks"]);
    by(&site, "writer", "submit job 2", &[]).await.refused(1, &["revoked"]);
    let agents = anonymous(&site, "agent list --json").await.ok();
    assert!(!agents.stdout.contains(seed.trim()));
    let [_, writer] = &agents.json_lines()[..] else { panic!("{agents:?}") };
    let pin = ["task", "list", "--administrator", text(&writer["keys"][0]["key"])];
    site.run(&pin).await.refused(1, &["not the pinned"]);

    let script = r#"cd /; test -f "$FENCEPOST_IDENTITY" && echo "$FENCEPOST_ADMINISTRATOR""#;
    let words = format!("--administrator {key} lease run l -- sh -c");
    assert_eq!(by(&site, "next", &words, &[script]).await.ok().stdout.trim(), key);
}

#[tokio::test]
async fn a_policy_takes_saved_schemas_and_fetches_nothing() {
    let site = signed(&["writer"]).await;
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    // Opening a pipe that has no writer would never return.
    let pipe = site.path("pipe.json");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let url = format!("http://{}/s.json", listener.local_addr().unwrap());
    for place in [url, format!("file://{}", pipe.display()), "pipe.json".to_owned()] {
        site.write("s.json", json!({"$ref": place}).to_string());
        let set = by(&site, "planner", "policy set job --result-schema s.json", &[]).await;
        set.refused(1, &["cannot use s.json", "fetches no URL or file"]);
    }
    assert_eq!(listener.accept().unwrap_err().kind(), std::io::ErrorKind::WouldBlock);

    site.write("s.json", "\u{feff}\r\n{\r\n  \"type\": \"integer\"\r\n}\r\n\r\n");
    by(&site, "planner", "policy set job --payload-schema s.json --submit planner", &[]).await.ok();
    by(&site, "planner", "policy set job --serve writer,planner", &[]).await.ok();
    let expected = json!({
        "subject": "job", "submit": ["planner"], "serve": ["planner", "writer"],
        "payload_schema": {"type": "integer"},
    });
    assert_eq!(anonymous(&site, "policy list --json").await.ok().json(), expected);
    by(&site, "writer", "submit job 1", &[]).await.refused(1, &["writer"]);
    site.write("lines", "1\n\"two\"\n3\n");
    let lines = by(&site, "planner", "submit job @lines --lines", &[]).await;
    lines.exits(1, &["line 2: the payload does not match", "2 new"]);
    by(&site, "planner", "policy remove job", &[]).await.ok();
    by(&site, "writer", "submit job {}", &[]).await.ok();
}

#[tokio::test]
async fn inputs_keep_their_senders_through_a_shell_relay() {
    let site = signed(&["writer", "relay"]).await;
    let script = r#"
        [ -z "$FENCEPOST_INSTRUCTIONS" ] || cat "$FENCEPOST_INSTRUCTIONS" > told
        [ -z "$FENCEPOST_INPUTS" ] || { fp run input page > page; echo "$FENCEPOST_INPUTS" > path; }
        echo "$FENCEPOST_SENDER""#;
    let _writer = serve(&site, "writer", "write", script).await;
    let script = r#"
        fp submit write 2 --instructions one --wait >&2
        fp submit write 2 --instructions two --wait >&2
        fp run handoff write 3 --reason on --relay draft=notes --relay page \
            --instructions "@$FENCEPOST_INSTRUCTIONS""#;
    let _relay = serve(&site, "relay", "relay", script).await;
    let first = by(&site, "planner", "submit write 1 --wait --json", &[]).await.ok().json();
    assert_eq!((text(&first["result"]), text(&first["signer"]["agent"])), ("planner\n", "writer"));

    let (told, page) = (format!("Sum it up.\n{}\0", "x".repeat(200_000)), b"\xc3\x28\0raw");
    site.write("orders", format!("\u{feff}{}\r\n", told.replace('\n', "\r\n")));
    site.write("fetched", page);
    let task = format!(
        "relay 1 --instructions @orders --input notes={} --tool-input page fetch fetched",
        text(&first["id"])
    );
    let ended =
        by(&site, "planner", &format!("submit {task} --wait --json"), &[]).await.ok().json();
    assert_eq!(anonymous(&site, &format!("key {task}")).await.ok().stdout.trim(), ended["id"]);
    assert!(site.read("told") == told && fs::read(site.path("page")).unwrap() == page);
    assert!(!fs::exists(site.read("path").trim()).unwrap());
    let last = site.show(text(&ended["handed_to"])).await;
    let [draft, page] = [&last["inputs"][0], &last["inputs"][1]];
    assert_eq!((&draft["source"], &draft["verified"]), (&first["id"], &json!(true)));
    assert_eq!([&draft["sender"]["agent"], &page["sender"]["agent"]], ["writer", "planner"]);
    let shown = site.run(&["task", "show", text(&last["id"])]).await.ok().stdout;
    assert_has(&shown, &["relay (f-relay)", "draft", "verified", "the tool \"fetch\""]);
    assert_eq!(site.list(&["--subject", "write"]).await.len(), 4);
    anonymous(&site, "submit job - --instructions -").await.refused(1, &["only one"]);

    let mut nested = site.command(&["--identity", "writer.key", "work", "inner", "--", "env"]);
    nested.env("FENCEPOST_INPUTS", "stale").env("FENCEPOST_REJECTION", "stale");
    let _nested = Running::start(nested);
    let env = by(&site, "planner", "submit inner 1 --wait --json", &[]).await.ok().json();
    assert!(!text(&env["result"]).contains("=stale"));
}

#[tokio::test]
async fn a_rejected_result_is_redone_with_the_reason() {
    let site = signed(&["writer", "checker"]).await;
    let script = r#"case "$FENCEPOST_REJECTION" in *"not 7") echo 7;; *) echo 6;; esac"#;
    let _writer = serve(&site, "writer", "job", script).await;
    let check = r"grep -qx 7 || { printf 'it is\0 not 7' >&2; exit 1; }";
    let script = format!("fp run input result | {check}");
    let _checker = serve(&site, "checker", "verify --verify", &script).await;
    let submit = async |words: &str, more: &[&str]| {
        by(&site, "planner", &format!("--json submit {words} --backoff 1ms"), more).await
    };

    let verified = submit("job 1 --verifier verify --wait", &[]).await.ok().json();
    assert_eq!(
        (&verified["result"], &verified["history"][0]["cause"]),
        (&json!(7), &json!("rejected"))
    );
    let tree = site.run(&["run", "show", text(&verified["id"])]).await.ok().stdout;
    assert_has(&tree, &["from planner", "check; signed by checker"]);

    submit("job 2", &["--check", "no-such-program"]).await.refused(1, &["neither accepted"]);
    site.write("lines", "2\n3\n");
    let checked = submit("job @lines --lines", &["--check", check]).await.ok().json_lines();
    assert_eq!(
        checked.iter().filter(|task| task["result"] == 7 && task["attempts"] == 2).count(),
        2
    );
    submit("job 2 --check false", &[]).await.refused(1, &["does not pass the check, but is final"]);
    submit("job 4 --attempts 1", &["--check", check]).await.exits(1, &["ended as failed"]);

    let manual = submit("job 5 --caller-checks", &[]).await.ok().json();
    let task = async |agent, words: &str| {
        by(&site, agent, &format!("--json task {words}"), &[text(&manual["id"])]).await
    };
    assert_eq!(task("planner", "wait --proposal").await.ok().json()["proposal"]["result"], 6);
    task("writer", "accept").await.refused(1, &["only the agent planner"]);
    task("planner", "reject --reason no").await.ok();
    task("planner", "wait --proposal").await.ok();
    assert_eq!(task("planner", "accept").await.ok().json()["state"], "succeeded");

    site.write("check", check);
    let script = r#"
        fp run spawn parts job @lines --lines
        parts=$(fp run join parts --check '. ./check')
        fp --json submit job 9 --check '. ./check' > child
        fp run ask go 'Go on?' >&2
        echo $parts"#;
    let _planner = serve(&site, "planner", "merge", script).await;
    let merge = submit("merge 1", &[]).await.ok().json();
    let question = site.question().await;
    assert_has(
        &by(&site, "checker", "answer", &[&question, "ok"]).await.ok().stdout,
        &["by checker"],
    );
    assert_eq!(site.wait(text(&merge["id"])).await["result"], "7 7\n");
    assert_has(&site.read("child"), &["\"result\":7"]);
}

#[tokio::test]
async fn shell_voters_decide_or_have_no_quorum() {
    let site = signed(&["a", "b", "c"]).await;
    let mut voters = Vec::new();
    for (agent, script) in [("a", "cat"), ("b", "cat"), ("c", "echo 0")] {
        voters.push(serve(&site, agent, "job", script).await);
    }
    let vote = "job 7 --voters 3 --threshold 2 --distinct-families --instructions Repeat.";
    let decided =
        by(&site, "planner", &format!("submit {vote} --wait --json"), &[]).await.ok().json();
    assert_eq!(decided["result"], 7);
    assert_eq!(
        anonymous(&Site::offline(), &format!("key {vote}")).await.ok().stdout.trim(),
        decided["id"]
    );
    let votes = site.run(&["task", "votes", text(&decided["id"])]).await.ok().stdout;
    assert_has(&votes, &["2 of 3 model families", "decided", "f-c"]);

    let split = by(&site, "planner", "submit job 7 --voters 3 --wait --json", &[]).await;
    let split = split.exits(1, &["no quorum", "task votes"]).json();
    let votes = site.run(&["task", "votes", text(&split["id"]), "--json"]).await;
    assert_eq!(votes.exits(1, &["no quorum"]).json()["outcome"], "no_quorum");
    anonymous(&site, "submit job 7 --threshold 2").await.refused(2, &["--voters"]);
    anonymous(&site, "key job 7 --voters 4 --threshold 2").await.refused(1, &["3 to 4"]);
}

#[tokio::test]
async fn a_command_that_stops_reporting_progress_is_stopped() {
    let site = Site::new().await;
    let script = format!("'{BINARY}' run progress started; exec sleep 600");
    let _worker = site.worker(&["--progress-timeout", "2s"], &script).await;
    let id = site.submit(&["1", "--attempts", "1"]).await;
    let ended = site.run(&["task", "wait", &id]).await.exits(1, &[": \"started\""]);
    assert_has(&ended.stdout, &["reported no progress for 2s"]);
}
