//! Fetching the release, from a mirror on loopback.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use fencepost::local::Search;
use sha2::{Digest, Sha256};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::support::{assert_fails, fake_server, rerun, rerun_dir};

fn archive(file: &str, content: &str) -> Vec<u8> {
    let gzip = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    let mut tar = tar::Builder::new(gzip);
    for (name, content) in [("LICENSE", "text"), (file, content)] {
        let mut header = tar::Header::new_gnu();
        header.set_size(content.len() as u64);
        let path = format!("nats-server-v2.15.1/{name}");
        tar.append_data(&mut header, path, content.as_bytes()).unwrap();
    }
    tar.into_inner().unwrap().finish().unwrap()
}

fn good_archive() -> Vec<u8> {
    archive("nats-server", &fake_server("2.15.1"))
}

fn ok(body: &[u8]) -> Vec<u8> {
    let length = body.len();
    let head = format!("HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Length: {length}\r\n\r\n");
    [head.as_bytes(), body].concat()
}

fn sums(archive: &[u8]) -> Vec<u8> {
    let sum = data_encoding::HEXLOWER.encode(&Sha256::digest(archive));
    let platforms = ["linux-amd64", "linux-arm64", "darwin-amd64", "darwin-arm64"];
    let lines = platforms.map(|name| format!("{sum}  nats-server-v2.15.1-{name}.tar.gz\n"));
    ok(lines.concat().as_bytes())
}

struct Mirror {
    search: Search,
    downloads: Arc<AtomicUsize>,
    cache: TempDir,
}

impl Mirror {
    /// Answers with these raw HTTP responses.
    async fn start(sums: Vec<u8>, archive: Vec<u8>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/nats/", listener.local_addr().unwrap());
        let downloads = Arc::new(AtomicUsize::new(0));
        let counter = Arc::clone(&downloads);
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                let mut socket = BufReader::new(socket);
                let mut request = String::new();
                while socket.read_line(&mut request).await.unwrap() > "\r\n".len() {}
                let response = if request.starts_with("GET /nats/v2.15.1/SHA256SUMS ") {
                    &sums
                } else {
                    assert!(request.starts_with("GET /nats/v2.15.1/nats-server-v2.15.1-"));
                    counter.fetch_add(1, Ordering::SeqCst);
                    &archive
                };
                let _ = socket.write_all(response).await;
            }
        });
        let cache = tempfile::tempdir().unwrap();
        let search = Search {
            cache_dir: Some(cache.path().to_owned()),
            mirror: Some(url),
            ..Search::default()
        };
        Self { search, downloads, cache }
    }

    async fn good() -> Self {
        Self::start(sums(&good_archive()), ok(&good_archive())).await
    }

    fn cached(&self) -> Vec<String> {
        let entries = std::fs::read_dir(self.cache.path()).unwrap();
        let names = entries.map(|entry| entry.unwrap().file_name().into_string().unwrap());
        names.filter(|name| name != "install.lock").collect()
    }
}

#[tokio::test]
async fn racing_processes_fetch_once_and_say_so() {
    if let Some(dir) = rerun_dir() {
        let search = Search {
            cache_dir: Some(dir.clone()),
            mirror: Some(Search::from_env().mirror.unwrap()),
            ..Search::default()
        };
        return assert_eq!(search.find().await.unwrap().path(), dir.join("nats-server"));
    }
    let mirror = Mirror::good().await;
    let url = mirror.search.mirror.as_ref().unwrap();
    let racers = (0..8).map(|_| {
        let name = "fetch::racing_processes_fetch_once_and_say_so";
        rerun(name, mirror.cache.path()).env("FENCEPOST_NATS_MIRROR", url).output()
    });
    let mut notices = String::new();
    for output in futures::future::try_join_all(racers).await.unwrap() {
        assert!(output.status.success(), "{output:?}");
        notices += str::from_utf8(&output.stderr).unwrap();
    }
    assert_eq!(notices.matches(&format!("fetching {url}")).count(), 1);
    assert_eq!(mirror.downloads.load(Ordering::SeqCst), 1);
    assert_eq!(mirror.cached(), ["nats-server"]);
}

#[tokio::test]
async fn a_damaged_cache_is_replaced_unless_downloads_are_forbidden() {
    let mut mirror = Mirror::good().await;
    std::fs::write(mirror.cache.path().join("nats-server"), "junk").unwrap();
    std::fs::create_dir(mirror.cache.path().join("staging")).unwrap();
    mirror.search.no_download = true;
    assert_fails(mirror.search.find().await, &["FENCEPOST_NO_DOWNLOAD"]);
    assert_eq!(mirror.downloads.load(Ordering::SeqCst), 0);

    mirror.search.no_download = false;
    assert_eq!(mirror.search.find().await.unwrap().version(), "2.15.1");
    assert_eq!(mirror.cached(), ["nats-server"]);
}

#[tokio::test]
async fn a_bad_release_is_refused_and_nothing_is_installed() {
    let good = good_archive();
    let not_found = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n".to_vec();
    let cut_short = ok(&good)[..good.len()].to_vec();
    let (empty, old) = (archive("README", ""), archive("nats-server", &fake_server("2.10.0")));
    for (sums, archive, cause) in [
        (sums(b"other"), ok(&good), "but SHA256SUMS says"),
        (ok(b"0123  other.zip\n"), ok(&good), "has no entry for"),
        (not_found.clone(), ok(&good), "SHA256SUMS answered HTTP 404"),
        (sums(&good), not_found, ".tar.gz answered HTTP 404"),
        (sums(&good), cut_short, "was cut short"),
        (ok(&[b'x'; 1 << 21]), ok(&good), "is over 1048576 bytes"),
        (sums(b"<html>"), ok(b"<html>"), "cannot unpack"),
        (sums(&empty), ok(&empty), "holds no nats-server"),
        (sums(&old), ok(&old), "older than 2.12"),
    ] {
        let mirror = Mirror::start(sums, archive).await;
        assert_fails(mirror.search.find().await, &[cause, "on PATH"]);
        assert!(mirror.cached().is_empty(), "{cause}");
    }
}

#[tokio::test]
async fn a_silent_mirror_times_out_without_its_password_being_shown() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = silent.local_addr().unwrap();
    let mut mirror = Mirror::good().await;
    mirror.search.mirror = Some(format!("http://user:secret@{address}"));
    mirror.search.download_timeout = Duration::from_millis(200);
    let expected = format!("http://{address}/v2.15.1/SHA256SUMS timed out");
    assert_fails(mirror.search.find().await, &[&expected]);

    mirror.search.mirror = Some(address.to_string());
    assert_fails(mirror.search.find().await, &["is not an http"]);
}
