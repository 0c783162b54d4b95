//! Corrupt, foreign and newer records in a bucket.

use fencepost_client::{Cause, ErrorKind, State};
use fencepost_testkit::eventually;
use futures::StreamExt;
use rmpv::Value;
use tokio::io::AsyncWriteExt;
use tokio::net::TcpStream;

use crate::support::{Site, WORK, echo, ended, refused, result};

#[tokio::test]
async fn foreign_records_are_skipped_once_and_block_no_id() {
    let site = Site::unpartitioned().await;
    let bucket = site.bucket().await;
    let mut keys = Vec::new();
    for n in 0..5 {
        keys.push(format!("task.{}", site.client.submit("job", n).await.unwrap().id()));
    }
    let honest = bucket.get(&keys[0]).await.unwrap().unwrap();
    bucket.put(&keys[1], "not a record".into()).await.unwrap();
    bucket.put(&keys[2], honest.slice(..honest.len() / 2)).await.unwrap();
    bucket.put(&keys[3], honest.clone()).await.unwrap();
    bucket.delete(&keys[4]).await.unwrap();
    bucket.put("task.job.not-an-id", honest).await.unwrap();

    let (_worker, starts) = echo(&site.client, "job").await;
    site.drained().await;
    assert_eq!(starts.count(), 1);
    let status = async |key: &str| site.client.task(&key["task.".len()..]).unwrap().status().await;
    refused(status(&keys[1]).await, ErrorKind::Corrupt, &keys[1]);
    refused(status(&keys[3]).await, ErrorKind::Corrupt, "another task");
    refused(status(&keys[4]).await, ErrorKind::NotFound, "not found");
    let listed: Vec<_> = site.client.tasks().stream().map(|task| task.is_ok()).collect().await;
    assert_eq!(listed, [true, false, false, false]);

    for n in 1..5 {
        let task = site.client.submit("job", n).await.unwrap();
        assert!(!task.is_duplicate());
        assert_eq!(result::<u32>(&ended(&task).await), n);
    }
}

#[tokio::test]
async fn a_corrupt_state_fails_its_task_and_a_retry_recovers_it() {
    let site = Site::unpartitioned().await;
    let task = site.client.submit("job", 1).await.unwrap();
    site.bucket().await.put(format!("state.{}", task.id()), "junk".into()).await.unwrap();
    let (_worker, starts) = echo(&site.client, "job").await;
    site.drained().await;
    refused(task.result::<u32>().await, ErrorKind::TaskFailed, "cannot be read");
    assert_eq!(starts.count(), 0);

    task.retry().await.unwrap();
    assert_eq!(result::<u32>(&ended(&task).await), 1);
}

#[tokio::test]
async fn a_record_that_needs_a_newer_release_is_left_for_it() {
    let site = Site::unpartitioned().await;
    let task = site.client.submit("job", 1).await.unwrap();
    let (bucket, key) = (site.bucket().await, format!("task.{}", task.id()));
    let Ok(Value::Map(mut fields)) =
        rmp_serde::from_slice(&bucket.get(&key).await.unwrap().unwrap())
    else {
        panic!("a record is a MessagePack map");
    };
    fields.push(("requires".into(), Value::Array(vec!["time-travel".into()])));
    bucket.put(&key, rmp_serde::to_vec(&Value::Map(fields)).unwrap().into()).await.unwrap();

    let (_worker, starts) = echo(&site.client, "job").await;
    eventually("it to come back", || async { site.queues().await[0].num_redelivered == 1 }).await;
    ended(&site.client.submit("job", 2).await.unwrap()).await;
    assert_eq!(starts.count(), 1);
    assert!(site.queues().await[0].delivered.consumer_sequence < 10, "it must not spin");
    assert!(bucket.get(format!("state.{}", task.id())).await.unwrap().is_none());
    refused(site.client.submit("job", 1).await, ErrorKind::Unsupported, "time-travel");
}

#[tokio::test]
async fn a_payload_that_does_not_decode_fails_once_and_the_worker_goes_on() {
    let site = Site::single().await;
    let _worker = site.client.worker("job").start(async |n: u32, _| Ok(n + 1)).await.unwrap();
    let task = site.client.submit("job", "seven").wait().await.unwrap();
    assert_eq!(
        (task.state, task.attempts, task.history[0].cause),
        (State::Failed, 1, Cause::BadContent)
    );
    assert!(task.error.unwrap().contains("expected u32"));
    assert_eq!(site.client.submit("job", 7).result::<u32>().await.unwrap(), 8);
}

#[tokio::test]
async fn a_record_whose_headers_break_the_connection_is_skipped() {
    let site = Site::unpartitioned().await;
    let before = site.client.submit("job", 1).await.unwrap();
    let mut socket = TcpStream::connect(site.cluster.url(0).replace("nats://", "")).await.unwrap();
    let mut raw = b"CONNECT {\"headers\":true}\r\n".to_vec();
    for (key, line) in [("x", &b"Author: caf\xe9"[..]), ("y", b"no colon")] {
        let headers = [b"NATS/1.0\r\n", line, b"\r\n\r\n"].concat();
        raw.extend(
            format!("HPUB $KV.fp_default_work0.task.job.{key} {0} {0}\r\n", headers.len()).bytes(),
        );
        raw.extend([&headers[..], b"\r\n"].concat());
    }
    socket.write_all(&raw).await.unwrap();
    eventually("both to be stored", || async {
        site.stream(WORK).await.cached_info().state.messages == 3
    })
    .await;
    let after = site.client.submit("job", 2).await.unwrap();

    let (_worker, starts) = echo(&site.connect().await, "job").await;
    site.drained().await;
    assert_eq!(
        (result(&ended(&before).await), result(&ended(&after).await), starts.count()),
        (1, 2, 2)
    );
    assert_eq!(site.client.tasks().stream().map(Result::unwrap).count().await, 2);
}
