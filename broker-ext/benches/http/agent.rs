//! Agents that do nothing with their tasks.

use fencepost_testkit::load::IN_FLIGHT;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::sync::mpsc;

use crate::connection::Connection;

#[derive(Deserialize, Serialize)]
struct Handle {
    id: String,
    fence: u64,
}

/// The stream, and the path for taking its offers.
async fn attach(address: &str, subject: &str, concurrency: usize) -> (Connection, String) {
    let mut stream = Connection::open(address).await;
    let terms = json!({"subject": subject, "concurrency": concurrency});
    stream.send("POST", "/v1/workers", &terms.to_string()).await;
    let attached: serde_json::Value = serde_json::from_str(stream.event().await).unwrap();
    (stream, format!("/v1/workers/{}/take", attached["worker"].as_str().unwrap()))
}

/// Takes and reports in batches, as the SDKs do.
pub async fn attached(address: &str) {
    let (mut stream, path) = attach(address, "bench", IN_FLIGHT).await;
    let ((offer, mut offers), (finish, mut finished)) =
        (mpsc::channel(IN_FLIGHT), mpsc::channel(IN_FLIGHT));
    let read = async {
        loop {
            let handle: Handle = serde_json::from_str(stream.event().await).unwrap();
            offer.send(handle).await.unwrap();
        }
    };
    let take = async {
        let (mut connection, mut batch) = (Connection::open(address).await, Vec::new());
        while offers.recv_many(&mut batch, IN_FLIGHT).await > 0 {
            let reply = connection.post(&path, &json!({"tasks": batch}).to_string()).await;
            for (n, Handle { id, fence }) in batch.drain(..).enumerate() {
                if reply["taken"][n] == true {
                    finish
                        .send(format!(r#"{{"id":"{id}","fence":{fence},"result":null}}"#))
                        .await
                        .unwrap();
                }
            }
        }
    };
    let report = async {
        let (mut connection, mut batch) = (Connection::open(address).await, Vec::new());
        while finished.recv_many(&mut batch, IN_FLIGHT).await > 0 {
            connection
                .post("/v1/reports", &format!(r#"{{"reports":[{}]}}"#, batch.join(",")))
                .await;
            batch.clear();
        }
    };
    tokio::join!(read, take, report);
}

/// Claims and completes one task at a time, as a shell script would.
pub async fn polling(address: &str) {
    let mut connection = Connection::open(address).await;
    loop {
        let claim = connection.post("/v1/claims", r#"{"subject":"bench","wait":"10m"}"#).await;
        let path = format!("/v1/tasks/{}/complete", claim["id"].as_str().unwrap());
        connection.post(&path, &format!(r#"{{"fence":{},"result":null}}"#, claim["fence"])).await;
    }
}

/// Says when it is attached and when it starts a task, which it never finishes.
pub async fn stuck(address: &str, subject: &str) {
    let (mut stream, path) = attach(address, subject, 1).await;
    println!("attached");
    let handle: Handle = serde_json::from_str(stream.event().await).unwrap();
    let body = json!({"tasks": [handle]}).to_string();
    assert_eq!(Connection::open(address).await.post(&path, &body).await["taken"][0], true);
    println!("started");
    std::future::pending().await
}
