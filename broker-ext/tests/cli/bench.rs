//! `fencepost bench`

use async_nats::jetstream;
use fencepost_testkit::eventually;
use futures::TryStreamExt;

use crate::support::{Running, Site, assert_has};

async fn streams(url: &str) -> Vec<String> {
    let jetstream = jetstream::new(async_nats::connect(url).await.unwrap());
    jetstream.stream_names().try_collect().await.unwrap()
}

#[tokio::test]
async fn it_times_both_queues_and_leaves_nothing_behind() {
    let site = Site::new().await;
    let (before, id) = (streams(&site.url).await, site.submit(&["1"]).await);
    let line = "bench --tasks 40 --in-flight 4 --retained 5 --parked 5 --partitions 2 --baseline";
    let args: Vec<_> = line.split(' ').chain(["--payload-bytes", "2000", "--json"]).collect();
    let report = site.run(&args).await.ok().json();
    for side in ["", "baseline_"] {
        let [rate, p50, p99] = ["tasks_per_second", "p50_ms", "p99_ms"]
            .map(|name| report[format!("{side}{name}")].as_f64().unwrap());
        assert!(rate > 0.0 && p50 > 0.0 && p50 <= p99, "{report}");
    }
    assert!((2000..4000).contains(&report["stored_bytes_per_task"].as_u64().unwrap()), "{report}");
    assert_eq!(streams(&site.url).await, before);
    assert_eq!(site.show(&id).await["state"], "queued");

    let plain = site.run(&["bench", "--tasks", "1"]).await.ok().stdout;
    assert_has(&plain, &["TASKS/S", "Fencepost", "256 in flight"]);
    assert!(!plain.contains("bare"), "{plain}");
}

#[tokio::test]
async fn it_connects_as_told_and_signs_nothing() {
    let site = Site::bare("authorization { token: hush }").await;
    site.run(&["bench"]).await.refused(1, &["cannot connect", "token"]);
    let flags = ["--token=hush", "--identity=absent.key", "--tasks=2", "--baseline", "--json"];
    assert_eq!(site.run(&[&["bench"], &flags[..]].concat()).await.ok().json()["tasks"], 2);
}

#[tokio::test]
async fn a_refusal_or_a_signal_leaves_nothing_behind() {
    let site = Site::bare("").await;
    site.run(&["bench", "--in-flight", "0"]).await.refused(2, &["--in-flight"]);
    site.run(&["bench", "--replicas", "3"]).await.refused(1, &["needs a cluster"]);
    assert_eq!(streams(&site.url).await, [""; 0]);

    let mut bench = Running::start(site.command(&["bench", "--tasks=10000000", "--in-flight=1"]));
    eventually("the scratch namespace", || async { streams(&site.url).await.len() == 3 }).await;
    bench.process.terminate().await;
    bench.exits(1).await;
    assert_has(&bench.stderr(), &["interrupted"]);
    assert_eq!(streams(&site.url).await, [""; 0]);
}
