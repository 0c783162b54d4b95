//! Passing work on.

use fencepost_client::State;
use fencepost_client::checkpoint::Checkpoint;
use fencepost_client::run::Child;

use super::team::hold;
use crate::support::{Site, reaches};

#[tokio::test]
async fn both_sides_read_that_a_handoff_was_offered_claimed_finished_and_fetched() {
    let site = Site::single().await;
    site.client.submit("writer", "essay").await.unwrap();
    let (giver, owner) = hold(&site.client, "writer").await;
    let draft = Checkpoint::new("drafted").output("words", 900).unwrap();
    for _ in 0..2 {
        let handoff =
            owner.prepare_handoff(Child::new("editor", "essay"), "to shorten", Some(&draft));
        owner.fail(handoff.await.unwrap()).await.unwrap();
    }
    let taker = site.client.task(giver.status().await.unwrap().handed_to.unwrap()).unwrap();
    let facts = async || {
        let chain = giver.handoffs().await.unwrap();
        assert_eq!(chain, taker.handoffs().await.unwrap());
        let [it] = &chain[..] else { panic!("{chain:#?}") };
        assert_eq!((&it.from, &it.to, &it.reason[..]), (giver.id(), taker.id(), "to shorten"));
        let times = [Some(it.offered_at), it.claimed_at, it.finished_at, it.fetched_at];
        assert!(times.iter().flatten().is_sorted());
        times.map(|time| time.is_some())
    };

    assert_eq!(facts().await, [true, false, false, false]);
    let (_, editor) = hold(&site.client, "editor").await;
    assert_eq!(editor.checkpoint().await.unwrap().unwrap().value::<u32>("words").unwrap(), 900);
    assert_eq!(facts().await, [true, true, false, false]);
    editor.complete("short essay").await.unwrap();
    reaches(&giver, State::Succeeded).await;
    assert_eq!(facts().await, [true, true, true, false]);
    assert_eq!(giver.result::<String>().await.unwrap(), "short essay");
    assert_eq!(facts().await, [true; 4]);
}
