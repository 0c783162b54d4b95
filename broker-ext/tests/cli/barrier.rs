//! `barrier`

use serde_json::json;

use crate::support::{Site, assert_has};

#[tokio::test]
async fn two_parties_meet_and_a_lone_one_is_told_who_is_missing() {
    let site = Site::new().await;
    let barrier = async |line: &str| {
        site.run(&["barrier"].into_iter().chain(line.split(' ')).collect::<Vec<_>>()).await
    };
    barrier("show b").await.refused(1, &["not been opened"]);
    let (first, second, onlooker) = tokio::join!(
        barrier("arrive b ann 1 --parties 2 --deadline 1h --wait --json"),
        barrier("arrive b bob --parties 2 --deadline 1h --wait --json"),
        barrier("wait b --timeout 1h --json"),
    );
    let outcome = onlooker.ok().json();
    assert_eq!((&first.ok().json(), &second.ok().json()), (&outcome, &outcome));
    assert_eq!(outcome["state"], "complete");
    assert_has(&barrier("show b").await.ok().stdout, &["2 of 2", "ann", "bob"]);
    barrier("open b --parties 3").await.refused(1, &["any 2 parties, not any 3"]);

    let lone =
        barrier("arrive c ann --party-name ann --party-name bob --deadline 200ms --wait --json");
    assert_eq!(lone.await.exits(1, &["expired", "missing: bob"]).json()["missing"], json!(["bob"]));
    barrier("arrive c bob").await.refused(1, &["ended as expired"]);
}
