//! Payloads and results above the broker's message size.

use fencepost_client::{Cause, ErrorKind, NamespaceOptions, Payload, State};
use fencepost_testkit::Cluster;
use futures::StreamExt;
use tokio::io::AsyncReadExt;

use crate::support::{Site, echo, ended, refused};

const BLOBS: &str = "OBJ_fp_default_blobs";

fn noise(size: usize) -> Payload {
    let block: Vec<u8> =
        (0..65_521_u32).map(|n| (n.wrapping_mul(2_654_435_761) >> 24) as u8).collect();
    let mut bytes = block.repeat(size / block.len() + 1);
    bytes.truncate(size);
    Payload::from_bytes(bytes)
}

#[tokio::test]
async fn the_largest_payload_goes_there_and_back_and_one_byte_more_is_refused() {
    let site = Site::single().await;
    let (_worker, _) = echo(&site.connect().await, "job").await;
    let sent = noise(64 << 20);
    assert!(site.client.submit("job", sent.clone()).result::<Payload>().await.unwrap() == sent);

    let stored = site.stream(BLOBS).await.cached_info().state.last_sequence;
    assert!(site.client.submit("job", sent).await.unwrap().is_duplicate());
    refused(
        site.client.submit("job", noise((64 << 20) + 1)).await,
        ErrorKind::TooLarge,
        "67108864",
    );
    assert_eq!(
        site.stream(BLOBS).await.cached_info().state.last_sequence,
        stored,
        "nothing was uploaded"
    );
}

#[tokio::test]
async fn every_size_around_a_small_brokers_limit_works() {
    let site =
        Site::on(Cluster::single_with("max_payload: 65536").await, NamespaceOptions::new()).await;
    let (_worker, _) = echo(&site.client, "job").await;
    for size in [16_382, 16_383, 65_000, 65_534, 65_535, 300_000] {
        let text = "é".repeat(size / 2) + &"x".repeat(size % 2);
        let task = site.client.submit("job", &text).wait().await.unwrap();
        assert!(task.result.unwrap().decode::<String>().unwrap() == text && task.payload.is_some());
    }
}

#[tokio::test]
async fn a_retry_renews_the_blob_on_three_nodes() {
    let site = Site::three().await;
    let task = site.client.submit("job", noise(3 << 20)).await.unwrap();
    task.cancel().await.unwrap();
    let before = site.stream(BLOBS).await.cached_info().state.last_sequence;
    task.retry().await.unwrap();
    assert!(site.stream(BLOBS).await.cached_info().state.first_sequence > before);

    let (_worker, _) = echo(&site.connect().await, "job").await;
    assert!(ended(&task).await.result == Some(noise(3 << 20)));
}

#[tokio::test]
async fn an_oversized_result_or_a_lost_blob_fails_its_task_by_cause() {
    let site =
        Site::on(Cluster::single().await, NamespaceOptions::new().max_payload_bytes(1 << 20)).await;
    let orphan = site.client.submit("job", noise(1 << 20)).await.unwrap();
    site.stream(BLOBS).await.purge().await.unwrap();
    let worker = site.client.worker("job").start(async |_: Payload, _| Ok(noise(2 << 20)));
    let _worker = worker.await.unwrap();

    let greedy = site.client.submit("job", ()).await.unwrap();
    for (task, words) in
        [(orphan, "missing from the object store"), (greedy, "result is too large")]
    {
        let task = ended(&task).await;
        assert_eq!(
            (task.state, task.attempts, task.history[0].cause),
            (State::Failed, 1, Cause::BadContent)
        );
        assert!(task.error.as_ref().unwrap().contains(words), "{:?}", task.error);
    }
}

#[tokio::test]
async fn a_blob_is_an_ordinary_object_even_when_its_chunks_are_alike() {
    let site = Site::three().await;
    site.client.submit("job", Payload::from_bytes(vec![7; 1 << 20])).await.unwrap();
    let objects = site.jetstream().await.get_object_store("fp_default_blobs").await.unwrap();
    let name = objects.list().await.unwrap().next().await.unwrap().unwrap().name;
    let mut bytes = Vec::new();
    objects.get(name).await.unwrap().read_to_end(&mut bytes).await.unwrap();
    assert!(bytes == vec![7; 1 << 20]);
}

#[tokio::test]
async fn an_upload_that_does_not_fit_leaves_nothing_behind() {
    let cluster = Cluster::single_with("jetstream { max_file_store: 4MB }").await;
    let site = Site::on(cluster, NamespaceOptions::new()).await;
    refused(site.client.submit("job", noise(6 << 20)).await, ErrorKind::Full, "more room");
    assert_eq!(site.stream(BLOBS).await.cached_info().state.messages, 0);
    site.client.submit("job", noise(1 << 20)).await.unwrap();
}

#[tokio::test]
async fn racing_retries_keep_one_copy_and_readers_are_not_disturbed() {
    let site = Site::single().await;
    let task = site.client.submit("job", noise(4 << 20)).await.unwrap();
    let one_copy = site.stream(BLOBS).await.cached_info().state.messages;
    task.cancel().await.unwrap();
    let read = async {
        for _ in 0..8 {
            assert!(task.status().await.unwrap().payload == Some(noise(4 << 20)));
        }
    };
    let (retries, ()) = tokio::join!(futures::future::join_all((0..3).map(|_| task.retry())), read);
    assert!(retries.iter().all(|retry| retry.as_ref().unwrap().generation == 2));
    assert_eq!(site.stream(BLOBS).await.cached_info().state.messages, one_copy);
}
