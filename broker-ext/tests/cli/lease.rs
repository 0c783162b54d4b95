//! `lease`

use fencepost_testkit::{Proxy, eventually};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::support::{BINARY, Ran, Running, Site, any_alive, assert_has, await_gone, pids, run};

/// A shell, its child and an orphaned grandchild, each of which writes its id to `pids`.
const TREE: &str = "echo $$ >>pids; (sleep 300 & echo $! >>pids); sleep 300 & echo $! >>pids; wait";
const NAME: &str = "a/b *.é";

fn arguments<'a>(flags: &[&'a str], script: &'a str) -> Vec<&'a str> {
    [&["lease", "run", NAME], flags, &["--", "sh", "-c", script, BINARY]].concat()
}

/// Runs a script under the lease, with the binary as `$0`.
async fn under(site: &Site, flags: &[&str], script: &str) -> Ran {
    site.run(&arguments(flags, script)).await
}

async fn holding(site: &Site, flags: &[&str], first: &str) -> (Running, Vec<u32>) {
    let holder = Running::start(site.command(&arguments(flags, &format!("{first}\n{TREE}"))));
    (holder, pids(&site.path("pids"), 3).await)
}

async fn show(site: &Site) -> Value {
    site.run(&["lease", "show", NAME, "--json"]).await.ok().json()
}

#[tokio::test]
async fn the_command_gets_stdio_and_the_fence_and_the_lease_is_freed_when_it_ends() {
    let site = Site::new().await;
    let script = r#"cat; echo "$FENCEPOST_LEASE $FENCEPOST_FENCE""#;
    let ran = site.feed(&arguments(&["--ttl", "1h"], script), "in ").await.ok();
    assert_eq!(ran.stdout, format!("in {NAME} {}\n", show(&site).await["fence"]));
    under(&site, &["--ttl", "1h"], "exit 7").await.refused(1, &["failed", "7"]);
    let freed = show(&site).await;
    assert_eq!(freed["holders"], json!([]));
    site.run(&["lease", "run", NAME, "--", "no-such-program"]).await.refused(1, &["not found"]);
    assert_eq!(site.run(&["lease", "list", "--json"]).await.ok().json(), freed);
}

#[tokio::test]
async fn a_held_lease_names_its_holder_and_passes_to_a_waiter_on_sigterm() {
    let site = Site::new().await;
    let flags = ["--ttl", "1h", "--holder", "ann"];
    let (mut holder, tree) = holding(&site, &flags, "trap 'touch tidied; exit' TERM").await;
    under(&site, &[], "echo ran").await.refused(1, &["ann"]);
    assert_has(&site.run(&["lease", "list"]).await.ok().stdout, &["HOLDER", NAME, "ann"]);
    let stop = async {
        eventually("a waiter", || async { show(&site).await["waiting"] == 1 }).await;
        holder.process.signal(Signal::TERM);
        holder.exits(1).await;
    };
    let (waiter, ()) = tokio::join!(under(&site, &["--wait", "1h"], "test -e tidied"), stop);
    waiter.ok();
    assert!(!any_alive(&tree));
}

#[tokio::test]
async fn a_broken_lease_kills_a_tree_that_ignores_sigterm() {
    let site = Site::new().await;
    let (mut holder, tree) = holding(&site, &["--holder", "ann"], "trap '' TERM").await;
    let broken = site.run(&["lease", "break", NAME, "--json"]).await.ok().json();
    assert_eq!(broken["broken"]["holder"], "ann");
    holder.exits(1).await;
    assert_has(&holder.stderr(), &["was lost", "broken"]);
    await_gone(&tree).await;
}

#[tokio::test]
async fn a_holder_that_is_cut_off_or_holds_too_long_stops_its_command() {
    let site = Site::new().await;
    let link = Proxy::start(&site.url).await;
    let (mut holder, tree) = holding(&site, &["--ttl", "3s", "--server", link.url()], "").await;
    link.stall();
    holder.exits(1).await;
    assert_has(&holder.stderr(), &["was lost"]);
    await_gone(&tree).await;
    let flags = ["--wait", "1h", "--longest-hold", "2s"];
    under(&site, &flags, "sleep 300").await.refused(1, &["longest hold"]);
}

#[tokio::test]
async fn values_are_written_under_the_current_fence_only() {
    let site = Site::new().await;
    let lease = async |args: &[&str]| site.run(&[&["lease"], args].concat()).await;
    let count = r#""$0" lease put n $(( $("$0" lease get n --default -3) + 1 ))"#;
    under(&site, &[], count).await.ok();
    let old = show(&site).await["fence"].to_string();
    let (_holder, _) = holding(&site, &[], count).await;
    lease(&["put", NAME, "--fence", &old, "n", "9"]).await.refused(1, &[&old]);
    lease(&["get", NAME, "n", "--fence", &old]).await.refused(1, &[&old]);
    lease(&["put", NAME, "n", "9"]).await.refused(2, &["--fence"]);
    lease(&["get", "n"]).await.refused(2, &["NAME KEY"]);

    let mut under_another = site.command(&["lease", "get", NAME, "n", "--json"]);
    under_another.env("FENCEPOST_LEASE", "other").env("FENCEPOST_FENCE", &old);
    assert_eq!(run(under_another).await.ok().json(), json!({ "value": -1 }));
    lease(&["delete", NAME, "n", "--fence", &show(&site).await["fence"].to_string()]).await.ok();
    lease(&["get", NAME, "n"]).await.refused(1, &["no value"]);
}

#[tokio::test]
async fn an_interrupted_waiter_leaves_the_queue() {
    let site = Site::new().await;
    let (_holder, _) = holding(&site, &[], "").await;
    let mut waiter = Running::start(site.command(&arguments(&["--wait", "1h"], "true")));
    eventually("it to queue", || async { show(&site).await["waiting"] == 1 }).await;
    waiter.process.terminate().await;
    assert_eq!(show(&site).await["waiting"], 0);
}
