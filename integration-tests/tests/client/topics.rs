//! Events, subscriber groups and acknowledgements.

mod faults;

use fencepost_client::topic::{EventHandle, EventStatus, GroupBuilder};
use fencepost_client::{
    Attempt, ErrorKind, Failure, List, NamespaceOptions, Payload, State, Task, Worker,
};
use fencepost_testkit::{Cluster, DEADLINE};
use futures::TryStreamExt;
use futures::future::join_all;
use serde_json::json;

use crate::support::{Site, Starts, echo, ended, ms, refused};

async fn subscribe(group: GroupBuilder) -> (Worker, Starts) {
    let starts = Starts::default();
    let seen = starts.clone();
    let worker = group.subscriber().concurrency(8).start(move |payload: Payload, attempt| {
        seen.note(&attempt);
        async move { Ok(payload.as_bytes().len()) }
    });
    (worker.await.unwrap(), starts)
}

async fn acknowledged(event: &EventHandle) -> EventStatus {
    let status = event.wait_up_to(DEADLINE).await.unwrap();
    assert!(status.acknowledged, "{status:#?}");
    status
}

fn states(status: &EventStatus) -> Vec<(&str, State)> {
    status.groups.iter().map(|receipt| (receipt.group.as_str(), receipt.state)).collect()
}

async fn all(list: List) -> Vec<Task> {
    list.stream().try_collect().await.unwrap()
}

#[tokio::test]
async fn each_group_handles_each_event_once_and_plain_workers_see_none() {
    let site = Site::on(Cluster::single().await, NamespaceOptions::new().partitions(3)).await;
    let client = &site.client;
    let (_plain, plain) = echo(client, ">").await;
    let (_a, first) = subscribe(client.group("order.>", "a.b/é *")).await;
    let (_b, second) = subscribe(site.connect().await.group("order.>", "a.b/é *")).await;
    let (_c, paid) = subscribe(client.group("*.paid", "paid")).await;
    for n in 0..20 {
        let event = client.publish(["order.paid", "order.sent"][n % 2], n).await.unwrap();
        assert_eq!(acknowledged(&event).await.groups.len(), 2 - n % 2);
    }
    let again = client.publish("order.paid", 0).await.unwrap();
    assert!(again.is_duplicate());
    acknowledged(&client.event(again.id()).unwrap()).await;

    let attempt = &paid.all()[0];
    let origin = attempt.event().unwrap();
    assert_eq!((attempt.subject(), &origin.id, &*origin.group), ("order.paid", again.id(), "paid"));
    let own = client.submit("order.paid", 0).wait().await.unwrap();
    site.drained().await;
    assert_eq!((first.count() + second.count(), paid.count(), plain.count()), (20, 10, 1));
    assert_eq!(all(client.tasks()).await, std::slice::from_ref(&own));
    assert_eq!(all(client.tasks().state(State::Succeeded)).await, [own]);
    assert_eq!(all(client.group_tasks("paid").await.unwrap()).await.len(), 10);

    let subject = attempt.id().subject();
    refused(client.submit(subject, 1).await, ErrorKind::InvalidInput, "reserved");
    refused(client.publish(subject, 1).await, ErrorKind::InvalidInput, "reserved");
    let thief = client.worker("_group.>").start(async |_: Payload, _| Ok(()));
    refused(thief.await, ErrorKind::InvalidInput, "reserved");
}

#[tokio::test]
async fn events_are_keyed_like_tasks() {
    let site = Site::single().await;
    let publish = |payload| site.client.publish("news", payload);
    let racing = join_all((0..8).map(|_| publish(json!({"a": 1, "b": 2})).into_future())).await;
    assert_eq!(racing.iter().filter(|reply| !reply.as_ref().unwrap().is_duplicate()).count(), 1);
    assert!(!publish(json!({"a": 1, "b": 2})).scope("again").await.unwrap().is_duplicate());

    publish(json!({"a": 1, "b": 3})).key_field("/a").await.unwrap();
    let later = publish(json!({"a": 1, "b": 4})).key_field("/a").await.unwrap();
    assert!(later.is_duplicate());
    assert_eq!(later.payload::<serde_json::Value>().await.unwrap()["b"], 3);

    publish(json!(1)).key("k").await.unwrap();
    refused(publish(json!(2)).key("k").await, ErrorKind::Conflict, "other content");
    refused(site.client.publish("a.*", 1).await, ErrorKind::InvalidInput, "wildcard");
    refused(site.client.event("news"), ErrorKind::InvalidInput, "event id");
    let unknown = site.client.event(format!("news.{}", "a".repeat(32))).unwrap();
    refused(unknown.wait_up_to(DEADLINE).await, ErrorKind::NotFound, "never published");
}

#[tokio::test]
async fn a_wait_ends_on_time_and_says_who_is_late() {
    let site = Site::single().await;
    let event = site.client.publish("news", 1).await.unwrap();
    assert!(!event.wait_up_to(ms(50)).await.unwrap().acknowledged, "nobody has heard it");

    let _quick = subscribe(site.client.group("news", "quick")).await;
    site.client.group("news", "offline").create().await.unwrap();
    site.client.group("sport", "other").create().await.unwrap();
    acknowledged(&event.groups(["quick"])).await;
    let status = event.wait_up_to(ms(100)).await.unwrap();
    assert_eq!(states(&status), [("offline", State::Queued), ("quick", State::Succeeded)]);
    assert!(!status.acknowledged && status.groups[0].task.is_none());

    let named = event.groups(["quick", "other", "later"]).wait_up_to(ms(100)).await.unwrap();
    assert_eq!((named.acknowledged, named.missing), (false, vec!["later".into(), "other".into()]));
    let later = event.groups(["later"]);
    let _both = tokio::join!(acknowledged(&later), subscribe(site.client.group(">", "later")));
}

#[tokio::test]
async fn a_failure_is_a_dead_letter_of_its_group_alone_and_can_be_retried() {
    let site = Site::single().await;
    let group = site.client.group("news", "picky");
    let picky = group.clone().attempts(2).backoff(ms(10), ms(10)).subscriber();
    let picky = picky.start(async |_: u32, _: Attempt| Err::<(), _>(Failure::retry("no")));
    let picky = picky.await.unwrap();
    let (_easy, easy) = subscribe(site.client.group("news", "easy")).await;
    let event = site.client.publish("news", 1).await.unwrap();
    let status = event.wait_up_to(DEADLINE).await.unwrap();
    assert_eq!(states(&status), [("easy", State::Succeeded), ("picky", State::Failed)]);
    assert_eq!((status.groups[1].attempts, status.groups[1].error.as_deref()), (2, Some("no")));
    picky.shutdown().await;

    let dead = all(site.client.group_tasks("picky").await.unwrap().state(State::Failed)).await;
    assert_eq!((dead.len(), &dead[0].event.as_ref().unwrap().id), (1, event.id()));
    let _fixed = subscribe(group).await;
    let task = site.client.task(&dead[0].id).unwrap();
    assert_eq!(task.retry().await.unwrap().max_attempts, 2);
    ended(&task).await;
    acknowledged(&event).await;
    assert_eq!(easy.count(), 1);
}

#[tokio::test]
async fn a_group_keeps_its_pattern_and_its_start() {
    let site = Site::on(Cluster::single().await, NamespaceOptions::new().partitions(2)).await;
    let client = &site.client;
    let old = client.publish("news", "old").await.unwrap();
    let created = client.group("news", "g").only_new().attempts(3).create().await.unwrap();
    let new = client.publish("news", "new").await.unwrap();
    let (_g, starts) = subscribe(client.group("news", "g")).await;
    acknowledged(&new).await;
    assert_eq!((starts.count(), old.status().await.unwrap().groups.len()), (1, 0));

    refused(client.group(">", "g").create().await, ErrorKind::Conflict, "subscribes to news");
    refused(client.group(">", "").create().await, ErrorKind::InvalidInput, "group name");
    refused(client.group(">.a", "h").create().await, ErrorKind::InvalidInput, "last");
    refused(client.group(">", "h").attempts(0).create().await, ErrorKind::InvalidInput, "attempts");
    let idle = client.group(">", "h").subscriber().concurrency(0).start(async |_: u8, _| Ok(()));
    refused(idle.await, ErrorKind::InvalidInput, "concurrency");
    assert_eq!(client.groups().await.unwrap(), [created]);
    assert_eq!(client.group("news", "g").attempts(7).create().await.unwrap().attempts, 7);
}

#[tokio::test]
async fn removing_a_group_stops_its_subscribers_and_its_name_starts_afresh() {
    let site = Site::single().await;
    let (subscriber, _) = subscribe(site.connect().await.group("news", "g")).await;
    let event = site.client.publish("news", 1).await.unwrap();
    acknowledged(&event).await;
    site.client.remove_group("g").await.unwrap();
    tokio::time::timeout(DEADLINE, subscriber.ended()).await.unwrap();
    assert_eq!(site.client.groups().await.unwrap(), []);
    assert_eq!(site.queues().await.len(), 0);
    refused(site.client.remove_group("g").await, ErrorKind::NotFound, "not found");

    let (_again, starts) = subscribe(site.client.group(">", "g")).await;
    acknowledged(&event).await;
    assert_eq!(starts.count(), 1);
}

#[tokio::test]
async fn a_subscribers_step_is_replayed_and_its_unfinished_task_guards_the_retention() {
    let site = Site::single().await;
    let group = site.client.group("order.>", "mailer").backoff(ms(1), ms(1));
    let subscriber = group.subscriber().start(async |_: u32, attempt: Attempt| {
        let first: u32 = attempt.step("send").run(async |_| Ok(attempt.number())).await?;
        match attempt.number() {
            1 => Err(Failure::retry("after the step")),
            _ if attempt.subject() == "order.slow" => Err(Failure::postpone(crate::support::HOUR)),
            _ => Ok(first),
        }
    });
    let _subscriber = subscriber.await.unwrap();
    site.client.publish("order.slow", 1).await.unwrap();
    acknowledged(&site.client.publish("order.paid", 1).await.unwrap()).await;
    let done = all(site.client.group_tasks("mailer").await.unwrap().state(State::Succeeded)).await;
    assert_eq!((done[0].attempts, crate::support::result(&done[0])), (2, 1));

    let shorter = NamespaceOptions::new().retention(crate::support::HOUR);
    let init = fencepost_client::Client::builder().servers(site.urls()).init(shorter);
    refused(init.await, ErrorKind::WrongState, "unfinished task _group");
}
