//! Same content, same task.

use fencepost_client::{ErrorKind, NamespaceOptions, Payload, State};
use fencepost_testkit::{Cluster, eventually};
use futures::{StreamExt, stream};
use serde_json::json;

use crate::support::{HOUR, Site, WORK, echo, ended, ms, refused, result};

#[tokio::test]
async fn a_repeat_joins_the_first_task_and_gets_its_result_from_any_client() {
    #[derive(serde::Serialize, serde::Deserialize, Debug, PartialEq)]
    struct Order {
        quantity: u64,
        item: String,
    }
    let site = Site::single().await;
    let order = Order { quantity: u64::MAX, item: "nail".to_owned() };
    let first = site.client.submit("orders.new", &order).await.unwrap();
    assert_eq!((first.is_duplicate(), first.state()), (false, State::Queued));
    let (_worker, starts) = echo(&site.client, "orders.new").await;
    assert_eq!(first.result::<Order>().await.unwrap(), order);

    let other = site.connect().await;
    let text =
        Payload::from_json(r#"{ "item": "nail", "quantity": 18446744073709551615 }"#).unwrap();
    let again = other.submit("orders.new", text).await.unwrap();
    assert_eq!(
        (again.id(), again.is_duplicate(), again.state()),
        (first.id(), true, State::Succeeded)
    );
    assert_eq!(other.task(first.id().as_str()).unwrap().result::<Order>().await.unwrap(), order);
    assert_eq!(other.submit("orders.new", &order).result::<Order>().await.unwrap(), order);
    refused(again.result::<bool>().await, ErrorKind::Decode, "expected a boolean");
    assert_eq!(starts.count(), 1);
}

#[tokio::test]
async fn d10_only_the_key_fields_decide() {
    let site = Site::single().await;
    let submit =
        |payload| site.client.submit("job", payload).key_field("/user").key_field("/order/id");
    let first = submit(json!({ "user": 1, "order": { "id": 5 }, "at": "noon" })).await.unwrap();
    let later = submit(json!({ "user": 1, "order": { "id": 5 }, "at": "dusk" })).await.unwrap();
    assert_eq!((later.id(), later.is_duplicate()), (first.id(), true));
    assert!(later.status().await.unwrap().payload.unwrap().as_json().unwrap().contains("noon"));

    let other = submit(json!({ "user": 1, "order": { "id": 6 }, "at": "noon" })).await.unwrap();
    assert!(other.id() != first.id() && !other.is_duplicate());
    refused(submit(json!({ "user": 1, "order": {} })).await, ErrorKind::InvalidInput, "/order/id");
}

#[tokio::test]
async fn d11_a_scope_asks_the_same_thing_again() {
    let site = Site::single().await;
    let (_worker, starts) = echo(&site.client, "job").await;
    let mut duplicates = Vec::new();
    for scope in ["monday", "tuesday", "monday"] {
        let task = site.client.submit("job", "weather?").scope(scope).await.unwrap();
        duplicates.push(task.is_duplicate());
        ended(&task).await;
    }
    assert_eq!((duplicates, starts.count()), (vec![false, false, true], 2));
}

#[tokio::test]
async fn other_content_under_an_explicit_key_is_a_conflict() {
    let site = Site::single().await;
    let submit = |amount: f64| {
        site.client.submit("pay", json!({ "amount": amount })).key("invoice 7 > *\r\n")
    };
    let first = submit(5.0).await.unwrap();
    assert!(submit(5.0).await.unwrap().is_duplicate());
    refused(submit(6.0).await, ErrorKind::Conflict, first.id().as_str());
    assert_eq!(first.status().await.unwrap().payload.unwrap().as_json(), Some(r#"{"amount":5.0}"#));
}

#[tokio::test]
async fn raw_bytes_arrive_unchanged_and_apart_from_json() {
    let site = Site::single().await;
    let (_worker, _) = echo(&site.client, "job").await;
    for bytes in [&b"\xff\x00\r\n"[..], b"", b"1"] {
        let sent = Payload::from_bytes(bytes);
        assert_eq!(
            site.client.submit("job", sent.clone()).result::<Payload>().await.unwrap(),
            sent
        );
    }
    assert!(!site.client.submit("job", 1).await.unwrap().is_duplicate());
}

#[tokio::test]
async fn bulk_replies_come_in_order_and_one_refusal_stops_nothing() {
    let site = Site::single().await;
    let tasks =
        (0..1000).map(|n| site.client.submit(if n == 3 { "bad subject" } else { "job" }, n / 2));
    let replies: Vec<_> = site.client.submit_all(stream::iter(tasks)).collect().await;
    for (n, reply) in replies.into_iter().enumerate() {
        match n {
            3 => refused(reply, ErrorKind::InvalidInput, "invalid subject"),
            _ => assert_eq!(reply.unwrap().is_duplicate(), n % 2 == 1),
        }
    }
    assert_eq!(site.client.tasks().stream().count().await, 500);
}

#[tokio::test]
async fn bad_input_is_refused_with_nothing_stored() {
    let site =
        Site::on(Cluster::single().await, NamespaceOptions::new().max_payload_bytes(1 << 20)).await;
    let (client, invalid) = (&site.client, ErrorKind::InvalidInput);
    let large = || Payload::from_bytes(vec![0; 1 << 20]);
    refused(client.submit("a.*", large()).await, invalid, "wildcard");
    refused(client.submit("a", f64::INFINITY).await, invalid, "not finite");
    refused(
        client.submit("a", large()).deadline(HOUR * 24 * 8).await,
        invalid,
        "beyond the limit of 7d",
    );
    refused(client.submit("a", "x".repeat(1 << 20)).await, ErrorKind::TooLarge, "limit of 1048576");
    refused(client.task("a.b"), invalid, "invalid task id");
    for stream in [WORK, "OBJ_fp_default_blobs"] {
        assert_eq!(site.stream(stream).await.cached_info().state.messages, 0);
    }
}

#[tokio::test]
async fn after_the_retention_the_same_content_runs_again_despite_its_old_state() {
    let site = Site::on(Cluster::single().await, NamespaceOptions::new().retention(ms(8000))).await;
    let worker = site.client.worker("job").start(async |(), attempt| Ok(attempt.fence()));
    let _worker = worker.await.unwrap();
    // The delay makes the state record much younger than the task record.
    let first = site.client.submit("job", ()).delay(ms(2500)).await.unwrap();
    let old_fence: u64 = result(&ended(&first).await);

    let gone =
        || async { first.status().await.is_err_and(|error| error.kind() == ErrorKind::NotFound) };
    eventually("the retention to remove the task", gone).await;
    assert!(site.bucket().await.get(format!("state.{}", first.id())).await.unwrap().is_some());
    let second = site.client.submit("job", ()).await.unwrap();
    assert!(!second.is_duplicate());
    assert!(result::<u64>(&ended(&second).await) > old_fence);
}
