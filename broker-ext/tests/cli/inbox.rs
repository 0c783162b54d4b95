//! `inbox` and `answer`

use serde_json::json;

use crate::support::{Site, assert_has, run};

#[tokio::test]
async fn an_approval_is_shown_in_full_and_answered_once() {
    let site = Site::new().await;
    site.run(&["inbox"]).await.refused(0, &["empty"]);
    let script = r#"fp run approve pay "$(printf 'Pay?\033[2J\nnow')" - && echo 1"#;
    let _worker = site.agent("job", script).await;
    let id = site.submit(&[r#"{"cents":500}"#]).await;
    let question = site.question().await;
    let start = &question.rsplit('.').next().unwrap()[..6];
    assert_has(&site.run(&["inbox"]).await.ok().stdout, &[&question, r"Pay?\u001b[2J\nnow"]);
    assert_has(&site.run(&["inbox", start]).await.ok().stdout, &[&id, r#"{"cents":500}"#, "yes"]);

    site.run(&["answer", start, "maybe"]).await.refused(1, &["not one of the options"]);
    site.run(&["answer", start, "{"]).await.refused(1, &["JSON"]);
    site.run(&["answer", "000000", "yes"]).await.refused(1, &["no question"]);
    site.run(&["answer", &id, "yes"]).await.refused(1, &["not a question"]);
    let mut answer = site.command(&["answer", start, "yes", "--json"]);
    answer.env("USER", "operator");
    let answered = run(answer).await.ok().json();
    assert_eq!((&answered["answer"], &answered["answered_by"]), (&json!(true), &json!("operator")));
    site.run(&["answer", &question, "no", "--by", "b"]).await.refused(1, &["closed", "operator"]);
    assert_eq!(site.wait(&id).await["result"], 1);
    assert_has(&site.run(&["inbox", "--all"]).await.ok().stdout, &["answered true by operator"]);

    let id = site.submit(&[r#"{"cents":900}"#]).await;
    site.run(&["answer", &site.question().await, "no"]).await.ok();
    let denied = site.wait(&id).await;
    assert_eq!((&denied["state"], &denied["attempts"]), (&json!("failed"), &json!(1)));
}

#[tokio::test]
async fn escalations_show_their_evidence_and_take_an_action() {
    let site = Site::new().await;
    let _worker = site.agent("job", "fp run charge call tokens 15; [ -e mended ]").await;
    let flags = "1 --budget tokens=10 --escalate-when-spent --escalate --attempts 1";
    let id = site.submit(&flags.split(' ').collect::<Vec<_>>()).await;
    let spent = site.question().await;
    let shown = site.run(&["inbox", &spent]).await.ok().stdout;
    assert_has(&shown, &["budget_spent", "evidence", r#""wanted":15"#, "raise"]);
    site.run(&["answer", &spent, r#"{"action": "raise", "by": 5}"#]).await.ok();
    let used_up = site.question().await;
    site.write("mended", "");
    site.run(&["answer", &used_up, "retry"]).await.ok();
    assert_eq!(site.wait(&id).await["state"], "succeeded");
}
