//! The order in which a server is looked for.

use std::path::{Path, PathBuf};

use fencepost::local::Search;
use tempfile::tempdir;

use crate::support::{DEADLINE, assert_fails, fake_server, sh};

/// A child writes the file, so that no fork of ours keeps it busy.
async fn install(root: &Path, name: &str, script: String) -> PathBuf {
    let dir = root.join(name);
    std::fs::create_dir(&dir).unwrap();
    let write = sh(&dir, "cat >nats-server; chmod +x nats-server").stdin(script);
    write.capture(0, tokio::time::sleep(DEADLINE)).await.unwrap();
    dir
}

fn offline() -> Search {
    Search { no_download: true, ..Search::default() }
}

#[tokio::test]
async fn the_setting_comes_before_path_and_path_before_the_cache() {
    let root = tempdir().unwrap();
    let version = |version| install(root.path(), version, fake_server(version));
    let mut search = Search {
        server: Some(version("3.0.0").await.join("nats-server")),
        path: vec![version("2.9.25").await, version("2.12.0-RC.1").await],
        cache_dir: Some(version("2.15.1").await),
        ..offline()
    };
    assert_eq!(search.find().await.unwrap().version(), "3.0.0");
    search.server = None;
    assert_eq!(search.find().await.unwrap().version(), "2.12.0-RC.1");
    search.path.pop();
    assert_eq!(search.find().await.unwrap().version(), "2.15.1");
    search.cache_dir = None;
    let hints = ["2.9.25, older than 2.12", "FENCEPOST_NO_DOWNLOAD", "on PATH"];
    assert_fails(search.find().await, &hints);
}

#[tokio::test]
async fn a_bad_setting_is_an_error_with_no_fallback() {
    let root = tempdir().unwrap();
    let good = install(root.path(), "good", fake_server("2.15.1")).await;
    let old = install(root.path(), "old", fake_server("2.11.9")).await;
    let other = install(root.path(), "other", "#!/bin/sh\necho hello".into()).await;
    for (server, cause) in [
        (root.path().join("missing"), "missing does not exist"),
        (old.join("nats-server"), "version 2.11.9, older than 2.12"),
        (other.join("nats-server"), "is not a nats-server"),
        (good.clone(), "is not a file"),
    ] {
        let search = Search { server: Some(server), path: vec![good.clone()], ..offline() };
        assert_fails(search.find().await, &["FENCEPOST_NATS_SERVER", cause]);
    }
}
