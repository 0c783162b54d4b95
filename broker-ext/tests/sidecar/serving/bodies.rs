//! Bodies that are too large, too slow, or oddly saved.

use serde_json::json;

use super::{Wire, gauge_reaches, running_task};
use crate::cli::Site;
use crate::support::{Sidecar, start};

const MIB: usize = 1 << 20;

#[tokio::test]
async fn the_limit_follows_the_namespace_and_needs_no_buffering() {
    let site = Site::new().await;
    site.run(&["init", "--max-payload", "4MiB"]).await.ok();
    let sidecar = Sidecar::start(&site, &[]).await;
    sidecar.submit(json!({"payload_base64": data_encoding::BASE64.encode(&[7; 4 * MIB])})).await;

    let declared = format!("Content-Length: {}\r\n", 7 * MIB);
    Wire::head(&sidecar, "POST /v1/tasks", &declared).await.hears("\"too_large\"").await;

    // The sender reads only once it has written far more than the sockets hold.
    let mut endless =
        Wire::head(&sidecar, "POST /v1/tasks", "Transfer-Encoding: chunked\r\n").await;
    for _ in 0..40 {
        endless.send(format!("{MIB:x}\r\n{}\r\n", " ".repeat(MIB))).await;
    }
    endless.hears("\"too_large\"").await;
    gauge_reaches(&sidecar, "body_bytes", 0).await;
}

#[tokio::test]
async fn large_bodies_share_a_bound_that_spares_small_ones_and_results() {
    let site = Site::new().await;
    let sidecar = Sidecar::start(&site, &["--idle-timeout", "10m"]).await;
    let (task, fence) = running_task(&sidecar).await;
    let mut uploads = Vec::new();
    for _ in 0..4 {
        let declared = format!("Content-Length: {}\r\n", 64 * MIB);
        uploads.push(Wire::head(&sidecar, "POST /v1/tasks", &declared).await);
    }
    gauge_reaches(&sidecar, "body_bytes", 256 * MIB).await;

    let large = "x".repeat(100_000);
    let refused = sidecar.post("/v1/tasks", json!({"subject": "job", "payload": large})).await;
    refused.refused(429, "overloaded", &["large bodies"]);
    sidecar.submit(json!({"payload": "small"})).await;
    sidecar.post(&format!("{task}/complete"), json!({"fence": fence, "result": large})).await.ok();
    drop(uploads);
    gauge_reaches(&sidecar, "body_bytes", 0).await;
    sidecar.submit(json!({"payload": large})).await;
}

#[tokio::test]
async fn a_saved_file_is_the_same_task_or_is_refused_by_cause() {
    let (_site, sidecar) = start().await;
    let id = sidecar.submit(json!({"payload": "é"})).await;
    let text = "{\"subject\": \"job\",\r\n\"payload\": \"é\"}\r\n";
    let marked = format!("\u{feff}{text}");
    let utf16: Vec<_> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big_endian = text.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for body in [marked.into_bytes(), format!("{text}\x1a").into(), utf16.clone(), big_endian] {
        assert_eq!(sidecar.send("POST", "/v1/tasks", body).await.ok()["id"], id);
    }
    let from_curl = utf16.into_iter().filter(|byte| !b"\0\r\n".contains(byte)).collect();
    let latin1: Vec<_> = text.chars().map(|character| character as u8).collect();
    let gzip = vec![0x1f, 0x8b, 8, 0];
    for (body, cause) in [(from_curl, "--data-binary"), (latin1, "UTF-8"), (gzip, "gzip")] {
        sidecar.send("POST", "/v1/tasks", body).await.refused(400, "invalid_input", &[cause]);
    }
}
