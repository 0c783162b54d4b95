//! The file: format 1 stays readable, and no broken file is taken for whole.

use fencepost_client::admin::{BackupFile, RestoreOptions};
use fencepost_client::{Client, ErrorKind, State};
use fencepost_testkit::{Cluster, DEADLINE};
use futures::TryStreamExt;

use crate::support::{Starts, refused};

/// The namespace `golden`, as of 2025: `echo` has succeeded for 1, the log `notes` has an entry, and
/// the group `mailer` has yet to take an event on `news`.
const GOLDEN: &[u8] = include_bytes!("golden.fpb");

async fn open(folder: &tempfile::TempDir, bytes: &[u8]) -> fencepost_client::Result<BackupFile> {
    let path = folder.path().join("backup");
    std::fs::write(&path, bytes).unwrap();
    BackupFile::open(path).await
}

#[tokio::test]
async fn the_golden_file_restores_and_its_lapsed_event_is_not_handled() {
    let (cluster, folder) = (Cluster::single().await, tempfile::tempdir().unwrap());
    let file = open(&folder, GOLDEN).await.unwrap();
    let builder = Client::builder().servers(cluster.url(0));
    let client = builder.restore(&file, RestoreOptions::new()).await.unwrap();
    assert_eq!(client.namespace().name, "golden");
    let again = client.submit("echo", 1).await.unwrap();
    assert_eq!((again.state(), again.result::<u32>().await), (State::Succeeded, Ok(1)));
    assert_eq!(client.shared_log("notes").head().await, Ok(1));

    let starts = Starts::default();
    let seen = starts.clone();
    let subscriber = client.group("news", "mailer").subscriber().start(move |_: u32, attempt| {
        seen.note(&attempt);
        async { Ok(()) }
    });
    let subscriber = subscriber.await.unwrap();
    client.publish("news", 2).await.unwrap().wait_up_to(DEADLINE).await.unwrap();
    subscriber.shutdown().await;
    let tasks = client.group_tasks("mailer").await.unwrap().stream();
    assert_eq!((tasks.try_collect::<Vec<_>>().await.unwrap().len(), starts.count()), (1, 1));
}

/// A restore takes only a `BackupFile`, so what is refused here has reached no broker.
#[tokio::test]
async fn every_truncation_and_a_flipped_bit_in_every_byte_are_refused_by_cause() {
    let folder = tempfile::tempdir().unwrap();
    let mut seed = 7_u32;
    for at in 0..GOLDEN.len() {
        refused(open(&folder, &GOLDEN[..at]).await, ErrorKind::Corrupt, "truncated");
        seed = seed.wrapping_mul(1_664_525).wrapping_add(1_013_904_223);
        let mut flipped = GOLDEN.to_vec();
        flipped[at] ^= 1 << (seed >> 29);
        refused(open(&folder, &flipped).await, ErrorKind::Corrupt, "damaged");
    }
    refused(open(&folder, &[GOLDEN, b"\n"].concat()).await, ErrorKind::Corrupt, "follows its end");
    refused(open(&folder, b"{\"tasks\": []}").await, ErrorKind::Corrupt, "not a Fencepost backup");
    let newer = [&GOLDEN[..8], &2_u32.to_be_bytes(), &(!2_u32).to_be_bytes(), &GOLDEN[16..]];
    refused(open(&folder, &newer.concat()).await, ErrorKind::Unsupported, "newer format 2");
}
