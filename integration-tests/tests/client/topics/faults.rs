//! Topics when subscribers, brokers and records fail.

use std::collections::HashSet;

use fencepost_client::{ErrorKind, NamespaceOptions, Payload, State};
use fencepost_testkit::{Cluster, eventually};
use futures::TryStreamExt;
use futures::future::join_all;

use super::{acknowledged, all, subscribe};
use crate::support::{HOUR, Site, Starts, WORK, ms, refused, result};

async fn relay(site: &Site) -> Option<async_nats::jetstream::consumer::Info> {
    let consumers: Vec<_> = site.stream(WORK).await.consumers().try_collect().await.ok()?;
    consumers.into_iter().find(|consumer| consumer.name.starts_with("group_"))
}

async fn relayed(site: &Site) -> String {
    eventually("every event to be relayed", || async {
        let relay = relay(site).await?;
        (relay.num_pending == 0 && relay.num_ack_pending == 0).then_some(relay.name)
    })
    .await
}

#[tokio::test]
async fn a_cut_off_subscribers_event_goes_to_another_under_a_higher_fence() {
    let site = Site::unpartitioned().await;
    let ((client, link), stuck) = (site.connect_through_proxy().await, Starts::default());
    let seen = stuck.clone();
    let first = client.group("news", "g").subscriber().lease(ms(500));
    let first = first.start(move |_: u32, attempt| {
        seen.note(&attempt);
        async move { Ok(format!("{:?}", attempt.cancelled().await)) }
    });
    let _first = first.await.unwrap();
    let event = site.client.publish("news", 1).await.unwrap();
    stuck.reach(1).await;
    link.cut();
    let (_second, starts) = subscribe(site.client.group("news", "g")).await;
    assert_eq!(acknowledged(&event).await.groups[0].attempts, 2);
    assert!(starts.all()[0].fence() > stuck.all()[0].fence());
}

#[tokio::test]
async fn an_event_that_is_delivered_again_is_not_handled_again() {
    let site = Site::unpartitioned().await;
    let (_subscriber, starts) = subscribe(site.client.group("news", "g")).await;
    acknowledged(&site.client.publish("news", 1).await.unwrap()).await;
    site.stream(WORK).await.delete_consumer(&relayed(&site).await).await.unwrap();
    acknowledged(&site.client.publish("news", 2).await.unwrap()).await;
    relayed(&site).await;
    site.drained().await;
    assert_eq!(starts.count(), 2);
}

#[tokio::test]
async fn an_event_whose_task_cannot_be_stored_yet_is_kept() {
    let site = Site::unpartitioned().await;
    let event = site.client.publish("news", 1).await.unwrap();
    let (jetstream, mut settings) =
        (site.jetstream().await, site.stream(WORK).await.cached_info().config.clone());
    settings.max_messages = 1;
    jetstream.update_stream(&settings).await.unwrap();
    let _subscriber = subscribe(site.client.group("news", "g")).await;
    eventually("it to come back", || async { relay(&site).await.unwrap().num_redelivered == 1 })
        .await;
    settings.max_messages = -1;
    jetstream.update_stream(&settings).await.unwrap();
    acknowledged(&event).await;
}

#[tokio::test]
async fn a_backlog_that_is_relayed_and_left_lasts_as_long_as_its_events() {
    let site = Site::unpartitioned().await;
    let stuck = site.client.group("news", "g").subscriber();
    let stuck = stuck.start(async |_: u32, attempt| Ok(format!("{:?}", attempt.cancelled().await)));
    let stuck = stuck.await.unwrap();
    let events = join_all((0..50).map(|n| site.client.publish("news", n).into_future())).await;
    relayed(&site).await;
    stuck.shutdown_now().await;
    let tasks = all(site.client.group_tasks("g").await.unwrap()).await;
    assert_eq!(tasks.len(), 50);
    for task in tasks {
        assert_eq!((task.state, task.attempts), (State::Queued, 0));
        assert!(task.deadline > task.submitted_at + (14 * 24 - 1) * HOUR);
    }
    let _subscriber = subscribe(site.client.group("news", "g")).await;
    for event in events {
        acknowledged(&event.unwrap()).await;
    }
}

#[tokio::test]
async fn a_late_group_gets_its_own_copy_of_a_large_payload() {
    let site =
        Site::on(Cluster::single().await, NamespaceOptions::new().retention(ms(120_000))).await;
    let payload = Payload::from_bytes(vec![7; 1 << 20]);
    let publish = || site.client.publish("news", payload.clone());
    let event = publish().await.unwrap();
    assert!(publish().await.unwrap().is_duplicate());
    let mut blobs = site.stream("OBJ_fp_default_blobs").await;
    let uploaded = blobs.info().await.unwrap().state.last_sequence;
    let published_at = event.status().await.unwrap().published_at;
    eventually("the event to age", || async {
        published_at.elapsed().is_ok_and(|age| age > ms(2000))
    })
    .await;

    let _subscriber = subscribe(site.client.group("news", "g")).await;
    let id = acknowledged(&event).await.groups[0].task.clone().unwrap();
    // The retention will remove the event's blob first.
    blobs.purge().sequence(uploaded + 1).await.unwrap();
    refused(event.payload::<Payload>().await, ErrorKind::Corrupt, "missing");
    let task = site.client.task(id).unwrap().status().await.unwrap();
    assert_eq!((result::<usize>(&task), task.payload), (1 << 20, Some(payload)));
}

#[tokio::test]
async fn foreign_records_are_skipped_once_and_block_no_id_or_name() {
    let site = Site::unpartitioned().await;
    let (client, bucket) = (&site.client, site.bucket().await);
    let mut keys = Vec::new();
    for n in 0..4 {
        keys.push(format!("event.{}", client.publish("news", n).await.unwrap().id()));
    }
    let honest = bucket.get(&keys[0]).await.unwrap().unwrap();
    bucket.put(&keys[1], "not a record".into()).await.unwrap();
    bucket.put(&keys[2], honest.clone()).await.unwrap();
    bucket.delete(&keys[3]).await.unwrap();
    bucket.put("event.news.not-an-id", honest).await.unwrap();
    let lasting = site.jetstream().await.get_key_value("fp_default_lasting").await.unwrap();
    lasting.put("group.broken", "junk".into()).await.unwrap();

    let (_subscriber, starts) = subscribe(client.group("news", "g")).await;
    relayed(&site).await;
    site.drained().await;
    assert_eq!(starts.count(), 1);
    for n in 1..4 {
        let event = client.publish("news", n).await.unwrap();
        assert!(!event.is_duplicate());
        acknowledged(&event).await;
    }
    refused(client.group(">", "broken").create().await, ErrorKind::Corrupt, "group.broken");
    client.remove_group("broken").await.unwrap();
    client.group(">", "broken").create().await.unwrap();
}

#[tokio::test]
async fn no_group_misses_an_event_when_the_leader_is_killed_under_load() {
    const EVENTS: usize = 200;
    let mut site = Site::three().await;
    let patient = fencepost_client::Client::builder().servers(site.urls());
    let client = patient.request_timeout(ms(60_000)).connect().await.unwrap();
    let (_a, a) = subscribe(client.group("news", "a")).await;
    let (_b, b) = subscribe(site.connect().await.group("news", "b")).await;
    let leader = site.cluster.stream_leader(WORK).await;
    let publishers = join_all((0..10).map(async |lane| {
        for n in (lane..EVENTS).step_by(10) {
            let event = client.publish("news", n).await.unwrap();
            assert_eq!(acknowledged(&event).await.groups.len(), 2);
        }
    }));
    let killer = async {
        a.reach(30).await;
        site.cluster.kill(leader).await;
    };
    tokio::join!(publishers, killer);
    for starts in [a.all(), b.all()] {
        let events: HashSet<_> = starts.iter().map(|start| &start.event().unwrap().id).collect();
        assert_eq!(events.len(), EVENTS);
    }
}
