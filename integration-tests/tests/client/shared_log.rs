//! The shared log.

use fencepost_client::shared_log::{AppendError, LogEntry};
use fencepost_client::{Client, Error, ErrorKind, NamespaceOptions, Payload, Result};
use fencepost_testkit::{DEADLINE, eventually};
use futures::future::join_all;
use futures::{Stream, StreamExt, TryStreamExt};
use tokio::time::timeout;

use crate::support::{Site, ms, refused};

const LASTING: &str = "KV_fp_default_lasting";

async fn all(entries: impl Stream<Item = Result<LogEntry>>) -> Vec<LogEntry> {
    timeout(DEADLINE, entries.try_collect()).await.expect("the entries").unwrap()
}

fn numbers(entries: &[LogEntry]) -> Vec<u64> {
    entries.iter().map(|entry| entry.value.decode().unwrap()).collect()
}

#[tokio::test]
async fn a_call_that_was_given_up_at_any_moment_is_repeated_to_one_entry() {
    let site = Site::single().await;
    let (client, link) = site.connect_through_proxy().await;
    link.delay(ms(2));
    let (slow, log) = (client.shared_log("notes"), site.client.shared_log("notes"));
    for call in 0..40 {
        _ = timeout(ms(call), slow.append_once(call, None, call)).await;
        log.append(100).await.unwrap();
        let version = log.append_once(call, None, call).await.unwrap();
        assert_eq!(log.entry(version).await.unwrap().unwrap().value.decode(), Ok(call));
    }
    assert_eq!(slow.head().await, Ok(80));
}

#[tokio::test]
async fn entries_are_read_by_version_and_names_do_not_collide() {
    let site = Site::single().await;
    for name in ["a", "a.1", "a.*", "> é/", "a=2E1"] {
        let log = site.client.shared_log(name).author("ann");
        assert_eq!((log.head().await, log.entry(1).await), (Ok(0), Ok(None)));
        for n in 1..=5 {
            assert_eq!(log.append(n * 10).await, Ok(n));
        }
        let log = site.client.shared_log(name);
        assert_eq!(log.head().await, Ok(5));
        assert_eq!(numbers(&all(log.as_of(3)).await), [10, 20, 30]);
        assert_eq!(all(log.as_of(0)).await, []);
        let fourth = log.entry(4).await.unwrap().unwrap();
        assert_eq!((fourth.version, &*fourth.author, fourth.value.decode()), (4, "ann", Ok(40)));
        refused(log.as_of(6).try_next().await, ErrorKind::NotFound, "it is at 5");
    }
}

#[tokio::test]
async fn bad_input_is_refused_by_cause_and_stores_nothing() {
    let site = Site::single().await;
    let log = site.client.shared_log("log");
    let bytes = |size| Payload::from_bytes(vec![7; size]);
    refused(log.append(bytes(128 * 1024 + 1)).await, ErrorKind::TooLarge, "limit of 131072");
    refused(log.clone().author("").append(1).await, ErrorKind::InvalidInput, "author");
    refused(log.entry(0).await, ErrorKind::InvalidInput, "start at 1");
    refused(log.follow(0).try_next().await, ErrorKind::InvalidInput, "start at 1");
    let long = site.client.shared_log("n".repeat(513));
    refused(long.append(1).await, ErrorKind::InvalidInput, "513 bytes");
    assert_eq!(log.append(bytes(log.max_entry_bytes())).await, Ok(1));
    assert_eq!(log.entry(1).await.unwrap().unwrap().value, bytes(128 * 1024));
}

#[tokio::test]
async fn one_conditional_append_wins_and_the_others_learn_the_version() {
    let site = Site::three().await;
    let log = site.client.shared_log("log");
    for version in 0..5 {
        let outcomes = join_all((0..8).map(|n| log.append_if(version, n))).await;
        assert_eq!(outcomes.iter().flatten().collect::<Vec<_>>(), [&(version + 1)]);
        for error in outcomes.into_iter().filter_map(Result::err) {
            assert!(
                matches!(error, AppendError::WrongVersion { current, .. } if current == version + 1)
            );
        }
    }
    for wrong in [0, 6, u64::MAX] {
        let outcome = log.append_if(wrong, 0).await.map_err(Error::from);
        refused(outcome, ErrorKind::Conflict, "is at version 5");
    }
}

#[tokio::test]
async fn concurrent_appenders_all_get_through_a_leader_change_with_no_gap() {
    let site = Site::three().await;
    let follower = tokio::spawn(all(site.connect().await.shared_log("log").follow(1).take(120)));
    let appenders = (0..24).map(async |appender| {
        let log = site.client.shared_log("log");
        let mut stored = Vec::new();
        for n in appender * 5..appender * 5 + 5 {
            stored.push((log.append(n).await.unwrap(), n));
        }
        stored
    });
    let (stored, _) = tokio::join!(join_all(appenders), site.cluster.step_down(LASTING));
    let mut stored = stored.concat();
    stored.sort_unstable();
    let followed = follower.await.unwrap();
    assert_eq!(stored, (1..).zip(numbers(&followed)).collect::<Vec<_>>());
    assert!(followed.is_sorted_by_key(|entry| entry.at));
    assert_eq!(site.client.shared_log("log").head().await, Ok(120));
}

#[tokio::test]
async fn an_append_whose_ack_is_lost_is_stored_once() {
    for site in [Site::single().await, Site::three().await] {
        let (client, link) = site.connect_through_proxy().await;
        let log = site.client.shared_log("log");
        link.drop_replies();
        let appending = tokio::spawn(async move { client.shared_log("log").append(10).await });
        eventually("the entry to be stored", || async { log.head().await == Ok(1) }).await;
        log.append(20).await.unwrap();
        link.cut();
        link.heal();
        assert_eq!(appending.await.unwrap(), Ok(1));
        assert_eq!(log.head().await, Ok(2));
    }
}

#[tokio::test]
async fn a_follower_gets_what_was_appended_while_it_was_cut_off() {
    let site = Site::single().await;
    let (client, link) = site.connect_through_proxy().await;
    let log = site.client.shared_log("log");
    log.append(1).await.unwrap();
    let mut entries = client.shared_log("log").follow(2);
    for first in [2, 42] {
        assert!(timeout(ms(200), entries.next()).await.is_err());
        link.cut();
        for n in first..first + 40 {
            log.append(n).await.unwrap();
        }
        link.heal();
        assert_eq!(
            numbers(&all(entries.by_ref().take(40)).await),
            Vec::from_iter(first..first + 40)
        );
    }
}

#[tokio::test]
async fn a_damaged_entry_is_an_error_in_its_place() {
    let site = Site::single().await;
    let log = site.client.shared_log("log");
    let bucket = site.jetstream().await.get_key_value("fp_default_lasting").await.unwrap();
    bucket.put("shared_log.log.1", "junk".into()).await.unwrap();
    assert_eq!(log.append(2).await, Ok(2));
    for mut entries in [log.as_of(2), log.follow(1)] {
        refused(entries.try_next().await, ErrorKind::Corrupt, "version 1 of the log");
        assert_eq!(numbers(&all(entries.take(1)).await), [2]);
    }
}

#[tokio::test]
async fn a_handle_that_outlives_its_bucket_leaves_no_gap() {
    let site = Site::single().await;
    let log = site.client.shared_log("log");
    log.append(1).await.unwrap();
    site.jetstream().await.delete_stream(LASTING).await.unwrap();
    Client::builder().servers(site.urls()).init(NamespaceOptions::new()).await.unwrap();
    assert_eq!(log.append(1).await, Ok(1));
}

#[tokio::test]
async fn an_isolated_ex_leader_never_reports_a_head() {
    let mut site = Site::three().await;
    let old = site.cluster.stream_leader(LASTING).await;
    let stranded = Client::builder().servers(site.cluster.url(old)).request_timeout(ms(1500));
    let log = stranded.connect().await.unwrap().shared_log("log");
    site.cluster.isolate(old).await;
    // It still believes that it leads, but the others may have taken an append by now.
    refused(log.head().await, ErrorKind::Unavailable, "");
}
