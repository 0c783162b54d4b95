//! Size limits: new work is refused while accepted work can still finish.

use fencepost_client::run::{Ask, Child};
use fencepost_client::{Client, Error, ErrorKind, Key, NamespaceOptions, Payload, State};
use fencepost_testkit::{Cluster, eventually};
use futures::StreamExt;
use futures::future::join_all;
use tokio::sync::watch;

use crate::support::{Site, Starts, WORK, ended, ms, refused};

const MIB: u64 = 1 << 20;

/// Submits 16 at a time from each client, until all are refused. Returns the count.
async fn flood(clients: &[Client], subject: &str, bytes: usize) -> (usize, Error) {
    let lanes = (0..16 * clients.len()).map(async |lane| {
        for count in 0.. {
            let payload = (lane, count, "x".repeat(bytes));
            if let Err(refusal) = clients[lane % clients.len()].submit(subject, payload).await {
                return (count, refusal);
            }
        }
        unreachable!()
    });
    let mut ends = join_all(lanes).await;
    assert!(ends.iter().all(|(_, refusal)| refusal.kind() == ErrorKind::Full), "{ends:?}");
    (ends.iter().map(|(count, _)| count).sum(), ends.remove(0).1)
}

async fn accepted_work_finishes_when_full(site: Site, remedy: &str) {
    let (client, starts, (go, gone)) = (&site.client, Starts::default(), watch::channel(false));
    let seen = starts.clone();
    let slow = client.worker("slow").start(move |(), attempt| {
        seen.note(&attempt);
        let mut gone = gone.clone();
        async move {
            _ = gone.wait_for(|go| *go).await;
            let step: u32 = attempt.step("note").run(async |_| Ok(1)).await?;
            let ask = Ask::question("?".repeat(5000)).default(1).deadline(ms(200));
            let answer: u32 = attempt.ask("more", ask).await?.answer().await?.value;
            let shared = Child::shared("quick.shared", "x".repeat(5000), Key::new());
            let shared: u32 = attempt.call("shared", shared).await?;
            let child: u32 = attempt.call("child", Child::new("quick.own", 0)).await?;
            Ok((step + child + shared + answer, "r".repeat(20_000)))
        }
    });
    let _slow = slow.await.unwrap();
    let running = client.submit("slow", ()).await.unwrap();
    client.publish("news", 1).await.unwrap();
    starts.reach(1).await;

    let clients = join_all((0..4).map(|_| site.connect())).await;
    let (accepted, refusal) = flood(&clients, "quick.new", 1000).await;
    assert!(accepted > 100, "{accepted}");
    let late = site.connect().await;
    assert!(late.submit("slow", ()).await.unwrap().is_duplicate());
    assert!(late.publish("news", 1).await.unwrap().is_duplicate());
    refused(late.publish("news", "x".repeat(50_000)).await, ErrorKind::Full, "more room");

    // Working off the backlog makes room, so that begins only once the run is past these.
    go.send_replace(true);
    let shared = || async { client.tasks().subject("quick.shared").stream().count().await == 1 };
    eventually("the question and the shared child", shared).await;
    let quick = client.worker("quick.*").concurrency(32).start(async |_: Payload, _| Ok(1));
    let _quick = quick.await.unwrap();
    assert_eq!(ended(&running).await.state, State::Succeeded);
    site.drained().await;
    assert!(refusal.to_string().contains(remedy), "{refusal}");
}

#[tokio::test]
async fn a_filled_bucket_refuses_new_work_and_finishes_the_rest() {
    let site = Site::on(Cluster::single().await, NamespaceOptions::new().max_bytes(MIB)).await;
    accepted_work_finishes_when_full(site, "init --max-bytes").await;
}

#[tokio::test]
async fn filled_buckets_on_three_nodes_refuse_new_work_and_finish_the_rest() {
    let options = NamespaceOptions::new().replicas(3).partitions(2).max_bytes(MIB);
    accepted_work_finishes_when_full(
        Site::on(Cluster::three().await, options).await,
        "init --max-bytes",
    )
    .await;
}

#[tokio::test]
async fn a_filled_account_refuses_new_work_and_finishes_the_rest() {
    let config = "accounts { A { jetstream { max_file: 1MB }, users: [{ user: a, password: a }] } }
        no_auth_user: a";
    let options = NamespaceOptions::new().partitions(8);
    let site = Site::on(Cluster::single_with(config).await, options).await;
    accepted_work_finishes_when_full(site, "max_file").await;
}

#[tokio::test]
async fn the_object_store_keeps_room_for_results_and_limits_change_safely() {
    let site = Site::on(Cluster::single().await, NamespaceOptions::new().max_bytes(16 * MIB)).await;
    let resize = |bytes| {
        Client::builder().servers(site.urls()).init(NamespaceOptions::new().max_bytes(bytes))
    };
    let first = site.client.submit("first", ()).await.unwrap();
    let clients = join_all((0..4).map(|_| site.connect())).await;
    flood(&clients, "large", 600_000).await;
    // Uploads that were refused half-way have given their room back.
    let (_, refusal) = flood(&[site.connect().await], "larger", 140_000).await;
    assert!(refusal.to_string().contains("fp_default_blobs"), "{refusal}");
    let _worker = site.client.worker("first").start(async |(), _| Ok("r".repeat(2 << 20))).await;
    assert_eq!(ended(&first).await.state, State::Succeeded);

    refused(resize(Some(1000)).await, ErrorKind::InvalidInput, "1 MiB");
    refused(resize(Some(15 * MIB)).await, ErrorKind::WrongState, "give at least");
    assert_eq!(site.stream(WORK).await.cached_info().config.max_bytes, 16 << 20);
    assert_eq!(resize(Some(32 * MIB)).await.unwrap().namespace().max_bytes, Some(32 * MIB));
    let large = || async { clients[0].submit("large", "y".repeat(600_000)).await.is_ok() };
    eventually("a refused client to see the new limit", large).await;
    assert_eq!(resize(None).await.unwrap().namespace().max_bytes, None);
}
