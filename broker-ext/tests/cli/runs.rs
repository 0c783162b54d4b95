//! `fencepost run`, and `keeper`.

use fencepost_testkit::eventually;
use serde_json::json;

use crate::support::{Running, Site, assert_has};

#[tokio::test]
async fn a_parked_script_stops_at_that_line_and_costs_no_attempt() {
    let site = Site::new().await;
    let script = "set +e; trap : TERM; n=$(cat); [ $n = 0 ] || exec echo $((n * 2))
        echo top >> trace
        seq 3 | fp run spawn parts job - --lines
        results=$(fp run join parts); echo joined $results >> trace
        fp run sleep nap 1s; echo slept >> trace";
    let worker = site.agent("job", script).await;
    let root = site.finish(&["0", "--attempts", "1"]).await;
    assert_eq!((&root["state"], &root["history"]), (&json!("succeeded"), &json!([])));
    let trace = site.read("trace");
    assert!(trace.starts_with("top\ntop\njoined 2 4 6\n"), "{trace}");
    assert_eq!(trace.matches("slept").count(), 1, "{trace}");
    assert!(worker.stderr().contains("parked") && !worker.stderr().contains("warning"));
}

#[tokio::test]
async fn parking_lets_a_step_finish_and_is_refused_inside_one() {
    let site = Site::new().await;
    let script = "fp step run inner -- $FP run sleep never 1h || true
        fp step run slow --unsafe-to-repeat -- sh -c 'echo x >> calls; sleep 2' &
        until [ -e calls ]; do sleep 0.05; done
        fp run sleep nap 1s; wait $!";
    let worker = site.agent("job", script).await;
    assert_eq!(site.finish(&["1", "--attempts", "1"]).await["state"], "succeeded");
    assert_eq!(site.read("calls"), "x\n");
    worker.says("cannot wait inside a step").await;
}

#[tokio::test]
async fn a_parent_answers_a_question_and_rejects_a_result() {
    let site = Site::new().await;
    let parent = r#"field() { grep -o "\"$1\":\"[^\"]*" | head -1 | cut -d'"' -f4; }
        fp run spawn draft part 1
        while got=$(fp run join draft --questions); echo "$got" | grep -q '^{"question"'; do
            fp run answer $(echo "$got" | field id) SHORT
        done
        again=$(fp run reject $(echo "$got" | field id) --reason 'too short')
        fp run join "$again""#;
    let child = r#"[ -z "$FENCEPOST_HOP" ] || exec echo "$FENCEPOST_HOP: $FENCEPOST_HOP_REASON"
        fp run ask size 'How long?' --option short --option long"#;
    let _workers = (site.agent("job", parent).await, site.agent("part", child).await);
    let root = site.finish(&["1", "--attempts", "1"]).await;
    assert_eq!(root["result"], "rejection: too short\n", "{root}");
    let asked = site.run(&["inbox", "--all", "--json"]).await.ok().json();
    assert_eq!((&asked["answer"], &asked["answered_by"]), (&json!("short"), &root["id"]));
}

#[tokio::test]
async fn a_handoff_ends_the_script_and_leaves_four_facts() {
    let site = Site::new().await;
    let script =
        "fp checkpoint save drafted; fp run handoff next 2 --reason 'your turn' || touch on";
    let giver = site.agent("job", script).await;
    let taker = site.agent("next", "echo $FENCEPOST_HOP_FROM; fp checkpoint show").await;
    let root = site.finish(&["1"]).await;
    let (id, successor) = (root["id"].as_str().unwrap(), root["handed_to"].as_str().unwrap());
    assert_has(root["result"].as_str().unwrap(), &[id, "drafted"]);
    let facts = site.run(&["run", "handoffs", successor, "--json"]).await.ok().json();
    for fact in ["offered_at", "claimed_at", "finished_at", "fetched_at"] {
        assert!(facts[fact].is_string(), "{facts}");
    }
    assert_has(&site.run(&["run", "handoffs", id]).await.ok().stdout, &["your turn", successor]);
    assert_has(&site.run(&["task", "show", id]).await.ok().stdout, &["handed to", successor]);
    taker.says("your turn]").await;
    giver.says("the task waits").await;
    assert!(!site.path("on").exists() && !giver.stderr().contains("warning"));
}

#[tokio::test]
async fn a_keeper_undoes_the_steps_of_a_task_whose_worker_is_gone() {
    let site = Site::new().await;
    let script = "fp step run book --input 7 --undo unbook -- echo booked; fp run sleep nap 1h";
    let mut worker = site.agent("job", script).await;
    let mut keeper = Running::start(site.command(&["keeper"]));
    site.submit(&["1", "--deadline", "6s"]).await;
    worker.says("parked").await;
    worker.process.interrupt().await;
    let undo = eventually("an undo", || async { site.list(&["--subject", "unbook"]).await.pop() });
    let undo = &undo.await["payload"];
    assert_eq!((&undo["input"], &undo["result"]), (&json!(7), &json!("booked\n")));
    assert!(keeper.process.interrupt().await.success());
}

#[tokio::test]
async fn show_gives_spending_orphans_and_convoys_and_folds_like_siblings() {
    let site = Site::new().await;
    let script = r#"fp run charge a tokens 70; fp run charge a tokens 70; fp run refund a 30
        fp run advance 3
        seq 100 | fp run spawn many nobody - --lines
        fp run spawn "$(printf '"]<b>\033[2J\nx')" odd 1"#;
    let _worker = site.agent("job", script).await;
    let root = site.finish(&["1", "--budget", "tokens=100"]).await;
    let show = async |flags: &[&str]| {
        site.run(&[&["run", "show", root["id"].as_str().unwrap()], flags].concat()).await.ok()
    };
    let run = eventually("a convoy", || async {
        Some(show(&["--json"]).await.json()).filter(|run| run["convoys"] != json!([]))
    });
    let run = run.await;
    assert_eq!(run["nodes"][0]["spent"]["tokens"], 40);
    assert_eq!(run["orphans"].as_array().unwrap().len(), 101);

    let (tree, chart) = (show(&[]).await.stdout, show(&["--mermaid"]).await.stdout);
    for text in [&tree, &chart] {
        let orphan = run["orphans"][0].as_str().unwrap();
        assert_has(text, &["97 more nobody", "40 of 100 tokens", "on subject nobody", orphan]);
        assert!(text.lines().count() < 30 && !text.contains('\u{1b}'), "{text}");
    }
    assert_has(&tree, &["queued (orphan)", r"<b>\u{1b}[2J\nx"]);
    assert!(chart.starts_with("flowchart") && !chart.contains("<b>"), "{chart}");
    assert_eq!(show(&["--all"]).await.stdout.matches("(orphan)").count(), 101);
    site.run(&["run", "charge", "a", "tokens", "-1"]).await.refused(2, &["negative"]);
    site.run(&["run", "advance", "1"]).await.refused(1, &["fencepost work"]);
}
