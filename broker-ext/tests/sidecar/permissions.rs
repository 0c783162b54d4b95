//! The command line and the sidecar, as NATS users with the permissions that the binary prints.

use serde_json::json;

use crate::cli::Site;
use crate::support::Sidecar;

#[tokio::test]
async fn a_denial_is_an_error_that_names_the_subject_and_a_403() {
    let (offline, mut users) = (Site::offline(), String::new());
    for role in
        [&["operator"][..], &["submitter", "--subject", "job"], &["worker", "--subject", "job"]]
    {
        let (name, inbox) = (role[0], format!("_INBOX_{}", role[0]));
        let args = [&["permissions", "--inbox-prefix", &inbox], role].concat();
        let block = offline.run(&args).await.ok().stdout;
        let listed = offline.run(&[&args[..], &["--json"]].concat()).await.ok().json();
        assert_eq!(
            listed["subscribe"]["allow"],
            json!([format!("{inbox}.>"), "fencepost.default.>"])
        );
        let manages = ["STREAM.DELETE", "STREAM.UPDATE", "STREAM.PURGE", "$KV.fp_default_lasting"];
        assert_eq!(manages.map(|subject| block.contains(subject)), [name == "operator"; 4]);
        users += &format!("{{ user: {name}, password: {name}\n{block}}}\n");
    }
    offline.run(&["permissions", "observer"]).await.exits(0, &["--inbox-prefix"]);
    offline.run(&["permissions", "worker"]).await.refused(1, &["needs a subject"]);
    offline.run(&["permissions", "boss"]).await.refused(2, &["no role", "submitter"]);

    let site = Site::bare(&format!("authorization {{ users: [\n{users}] }}")).await;
    let command = |name: &str, args: &[&str]| {
        let mut command = site.command(args);
        command.env("NATS_USER", name).env("NATS_PASSWORD", name);
        command.env("NATS_INBOX_PREFIX", format!("_INBOX_{name}"));
        command
    };
    let login =
        ["--user", "operator", "--password", "operator", "--inbox-prefix", "_INBOX_operator"];
    site.run(&[&login[..], &["init"]].concat()).await.ok();
    site.run(&[&login[..4], &["init"]].concat())
        .await
        .refused(1, &["subscribe to _INBOX.", "inbox prefix"]);

    let listen = ["sidecar", "--listen", "127.0.0.1:0"];
    let submitter = Sidecar::spawn(command("submitter", &listen)).await;
    let worker = Sidecar::spawn(command("worker", &listen)).await;
    let id = submitter.submit(json!({"payload": 1})).await;
    let claim = worker.claim(json!({})).await;
    worker.say(&claim, "complete", json!({"result": 2})).await.ok();
    assert_eq!(submitter.wait(&id).await["result"], 2);
    let other = submitter.post("/v1/tasks", json!({"subject": "payroll", "payload": 1})).await;
    other.refused(403, "forbidden", &["permission denied", "task.payroll"]);
}
