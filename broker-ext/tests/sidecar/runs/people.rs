//! Questions, on their way up to a person.

use serde_json::json;

use super::{Held, child, id};
use crate::support::start;

#[tokio::test]
async fn a_parent_answers_one_question_and_passes_the_next_to_a_person() {
    let (_site, sidecar) = start().await;
    let parent = Held::root(&sidecar, child("boss")).await;
    let ids = parent.spawn("team", json!([child("asker"), child("sibling")])).await;
    let asker = Held::next(&sidecar, "asker").await;
    let sideways = asker.say("questions/q", json!({"prompt": "Yours?", "to": ids[1]})).await;
    sideways.refused(400, "invalid_input", &["up only"]);

    let (easy, hard) = (
        json!({"prompt": "Easy?", "await": true}),
        json!({"prompt": "Hard?", "options": [1, 2], "await": true}),
    );
    let heard = async || {
        parent.say("children/team/join", json!({"questions": true})).await.ok()["question"].take()
    };
    asker.say("questions/easy", easy.clone()).await.refused(409, "must_wait", &[]);
    let answer = json!({"question": heard().await["id"], "answer": null});
    parent.say("answer", answer.clone()).await.ok();
    parent.say("answer", answer.clone()).await.refused(409, "wrong_state", &["closed"]);
    assert_eq!(
        asker.say("questions/easy", easy).await.ok(),
        json!({"id": answer["question"], "answer": null, "answerer": "task", "by": parent.id()})
    );

    asker.park_on("questions/hard", hard.clone()).await;
    assert!(sidecar.get("/v1/questions").await.lines().is_empty());
    parent.say("pass-up", json!({"question": heard().await["id"]})).await.ok();
    let inbox = sidecar.get("/v1/questions").await.lines();
    let path = format!("/v1/questions/{}", id(&inbox[0]));
    assert_eq!(inbox, [sidecar.get(&path).await.ok()]);
    let answer = async |answer| {
        sidecar.post(&format!("{path}/answer"), json!({"answer": answer, "by": "ops"})).await
    };
    answer(3).await.refused(400, "invalid_input", &["options"]);
    assert_eq!(answer(2).await.ok()["answered_by"], "ops");
    answer(1).await.refused(409, "wrong_state", &["closed", "ops"]);

    let given = Held::next(&sidecar, "asker").await.say("questions/hard", hard).await.ok();
    assert_eq!(
        json!([given["answer"], given["answerer"], given["by"]]),
        json!([2, "person", "ops"])
    );
    assert_eq!(sidecar.get("/v1/questions?all=true").await.lines().len(), 2);
}

#[tokio::test]
async fn a_person_raises_a_spent_budget() {
    let (_site, sidecar) = start().await;
    let submission = json!({"subject": "job", "payload": 1, "budget": {"cents": 1}, "escalate_when_spent": true});
    let charge = json!({"unit": "cents", "amount": 5});
    Held::root(&sidecar, submission).await.park_on("charges/c", charge.clone()).await;
    let escalation = sidecar.get("/v1/questions").await.lines().remove(0);
    assert_eq!(escalation["trouble"], "budget_spent");
    let raise = json!({"answer": {"action": "raise", "by": 4}, "by": "ops"});
    sidecar.post(&format!("/v1/questions/{}/answer", id(&escalation)), raise).await.ok();
    Held::next(&sidecar, "job").await.say("charges/c", charge).await.ok();
}
