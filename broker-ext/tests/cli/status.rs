//! `status`, `task explain` and `task changes`.

use crate::support::{Running, Site, assert_has};

#[tokio::test]
async fn an_operator_sees_what_is_stuck_and_watches_it_clear() {
    let site = Site::new().await;
    assert_has(
        &site.run(&["status", "--check"]).await.ok().stdout,
        &["has no tasks and no workers"],
    );
    let mut changes = Running::start(site.command(&["task", "changes", "--subject", "job"]));
    let mut statuses = Running::start(site.command(&["status", "--follow", "--json"]));
    changes.says("ready").await;

    let id = site.submit(&["1", "--attempts", "1"]).await;
    let status = site.run(&["status", "--check"]).await.exits(1, &[]).stdout;
    assert_has(
        &status,
        &[
            "BACKLOG",
            "No worker serves job, which has 1 task queued",
            "`fencepost work job -- COMMAND`",
        ],
    );
    let told = site.run(&["task", "explain", &id]).await.ok().stdout;
    assert_has(&told, &["0 of 1 attempts used", "no worker serves this subject", "it expires"]);

    let _worker = site.worker(&[], r"printf 'bad\033[2J' >&2; exit 3").await;
    site.wait(&id).await;
    let told = site.run(&["task", "explain", &id]).await.ok().stdout;
    assert!(
        told.contains("bad") && told.contains("task retry") && !told.contains('\x1b'),
        "{told}"
    );
    let job = &site.run(&["status", "--json", "--check"]).await.ok().json()["subjects"][0];
    assert_eq!([&job["backlog"], &job["failed"], &job["workers"]], [0, 1, 1]);
    changes.process.line_containing(&format!("failed     {id}")).await;
    statuses.process.line_containing(r#""failed":1"#).await;
}
