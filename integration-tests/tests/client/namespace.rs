//! Creating, changing and checking a namespace.

use fencepost_client::{Client, ErrorKind, NamespaceOptions, State};
use fencepost_testkit::{Cluster, eventually};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use serde_json::{Value, json};

use crate::support::{HOUR, Site, WORK, echo, ended, ms, refused};

async fn init(site: &Site, options: NamespaceOptions) -> fencepost_client::Result<Client> {
    Client::builder().servers(site.urls()).init(options).await
}

async fn change(site: &Site, setting: &str, value: Value) {
    let jetstream = site.jetstream().await;
    let mut info: Value =
        jetstream.request(format!("STREAM.INFO.{WORK}"), &json!({})).await.unwrap();
    info["config"][setting] = value;
    let reply: Value =
        jetstream.request(format!("STREAM.UPDATE.{WORK}"), &info["config"]).await.unwrap();
    assert_eq!(reply["error"], Value::Null);
}

#[tokio::test]
async fn only_init_creates_a_namespace_and_namespaces_are_apart() {
    let site = Site::unpartitioned().await;
    let other = || Client::builder().servers(site.urls()).namespace("team_a");
    refused(
        other().connect().await,
        ErrorKind::NamespaceMissing,
        "fencepost init --namespace team_a",
    );
    refused(other().namespace("a.b").connect().await, ErrorKind::InvalidInput, "invalid namespace");
    assert_eq!(site.jetstream().await.stream_names().count().await, 3);

    let other = other().init(NamespaceOptions::new()).await.unwrap();
    site.client.submit("job", 1).await.unwrap();
    assert!(!other.submit("job", 1).await.unwrap().is_duplicate());
}

#[tokio::test]
async fn racing_inits_agree_and_replicas_can_be_raised() {
    let cluster = Cluster::three().await;
    let init = |url: String, options| Client::builder().servers(url).init(options);
    let racing =
        cluster.urls().into_iter().map(|url| init(url, NamespaceOptions::new().partitions(2)));
    let clients: Vec<_> = join_all(racing).await.into_iter().map(Result::unwrap).collect();
    let task = clients[0].submit("job", 1).await.unwrap();

    let site = Site::on(cluster, NamespaceOptions::new().replicas(3)).await;
    let info = site.client.namespace();
    assert_eq!((info.replicas, info.partitions), (3, 2));
    let streams: Vec<_> = site.jetstream().await.streams().try_collect().await.unwrap();
    assert!(streams.len() == 4 && streams.iter().all(|stream| stream.config.num_replicas == 3));
    assert_eq!(site.client.task(task.id()).unwrap().status().await.unwrap().state, State::Queued);
}

#[tokio::test]
async fn init_applies_only_what_is_given_and_refuses_what_would_lose_tasks() {
    let site =
        Site::on(Cluster::single().await, NamespaceOptions::new().retention(HOUR * 100)).await;
    let task = site.client.submit("job", 1).await.unwrap();
    let options = NamespaceOptions::new;
    assert_eq!(init(&site, options()).await.unwrap().namespace(), site.client.namespace());
    refused(init(&site, options().partitions(2)).await, ErrorKind::InvalidInput, "cannot change");
    refused(init(&site, options().replicas(3)).await, ErrorKind::WrongSettings, "needs a cluster");
    refused(
        init(&site, options().retention(HOUR)).await,
        ErrorKind::WrongState,
        task.id().as_str(),
    );
    assert_eq!(site.connect().await.namespace(), site.client.namespace());

    task.cancel().await.unwrap();
    let client = init(&site, options().retention(HOUR)).await.unwrap();
    assert_eq!(site.stream(WORK).await.cached_info().config.max_age, HOUR);
    let task = client.submit("job", 2).await.unwrap().status().await.unwrap();
    assert_eq!(task.deadline, task.submitted_at + HOUR / 2);
}

#[tokio::test]
async fn a_wrong_bucket_setting_is_named_and_init_repairs_it() {
    let site = Site::single().await;
    for (setting, value) in [
        ("max_msgs_per_subject", json!(5)),
        ("discard", json!("old")),
        ("allow_direct", json!(true)),
        ("allow_rollup_hdrs", json!(true)),
        ("allow_atomic", json!(false)),
        ("max_age", json!(60_000_000_000_u64)),
    ] {
        change(&site, setting, value).await;
        refused(Client::connect(site.urls()).await, ErrorKind::WrongSettings, setting);
        init(&site, NamespaceOptions::new()).await.unwrap();
    }
}

#[tokio::test]
async fn a_queue_with_a_delivery_limit_is_refused() {
    let site = Site::unpartitioned().await;
    echo(&site.client, "job").await.0.shutdown().await;
    let mut config = site.queues().await.remove(0).config;
    config.max_deliver = 3;
    site.stream(WORK).await.create_consumer(config).await.unwrap();
    let worker = site.client.worker("job").start(async |(), _| Ok(())).await;
    refused(worker, ErrorKind::WrongSettings, "max_deliver is 3");
}

#[tokio::test]
async fn a_full_bucket_refuses_a_submission_by_cause() {
    let site = Site::unpartitioned().await;
    change(&site, "max_bytes", json!(4096)).await;
    refused(site.client.submit("job", "x".repeat(5000)).await, ErrorKind::Full, "more room");
}

#[tokio::test]
async fn a_recreated_namespace_reuses_no_revision_or_fence_and_its_workers_resume() {
    let site = Site::unpartitioned().await;
    let (_worker, _) = echo(&site.client, "job").await;
    let before = ended(&site.client.submit("job", 1).await.unwrap()).await;
    let last_revision = site.stream(WORK).await.cached_info().state.last_sequence;
    for stream in [WORK, "KV_fp_default_lasting", "OBJ_fp_default_blobs"] {
        site.jetstream().await.delete_stream(stream).await.unwrap();
    }

    let client = init(&site, NamespaceOptions::new()).await.unwrap();
    let after = ended(&client.submit("job", 1).await.unwrap()).await;
    assert!(after.fence > before.fence);
    assert!(site.stream(WORK).await.cached_info().state.first_sequence > last_revision);
}

#[tokio::test]
async fn replicas_rise_under_a_live_client_and_a_shorter_retention_spares_unread_events() {
    let site = Site::on(Cluster::three().await, NamespaceOptions::new()).await;
    let (client, change) = (&site.client, |options| init(&site, options));
    let task = client.submit("job", 1).await.unwrap();
    let subscriber = client.group("news", "away").subscriber().start(async |_: u32, _| Ok(()));
    subscriber.await.unwrap().shutdown().await;
    client.publish("news", 1).await.unwrap();

    assert_eq!(change(NamespaceOptions::new().replicas(3)).await.unwrap().namespace().replicas, 3);
    assert_eq!(site.stream(WORK).await.cached_info().config.num_replicas, 3);
    task.cancel().await.unwrap();
    // Until the group has been idle for half of the new retention, nothing is at stake.
    let idle = || async { !client.unused_groups(ms(1100)).await.unwrap_or_default().is_empty() };
    eventually("the group to be idle", idle).await;
    refused(
        change(NamespaceOptions::new().retention(ms(2000))).await,
        ErrorKind::WrongState,
        "1 or more events",
    );
}
