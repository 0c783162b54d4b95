//! `backup` and `restore`

use std::os::unix::fs::PermissionsExt;

use crate::support::Site;

#[tokio::test]
async fn a_backup_is_private_and_neither_command_replaces_anything_unasked() {
    let site = Site::new().await;
    let run = async |line: &str| site.run(&line.split(' ').collect::<Vec<_>>()).await;
    let kept = site.submit(&["1"]).await;
    let taken = run("backup a.fpb --json").await.ok().json();
    let file = site.path("a.fpb").metadata().unwrap();
    assert_eq!(
        (file.permissions().mode() & 0o777, Some(file.len())),
        (0o600, taken["bytes"].as_u64())
    );
    assert_eq!(run("restore a.fpb --check --json").await.ok().json(), taken);
    run("backup a.fpb").await.refused(1, &["exists", "--overwrite"]);
    run("backup a.fpb --overwrite").await.ok();
    run("backup nowhere/a.fpb").await.refused(1, &["cannot write", "nowhere"]);

    site.submit(&["2"]).await;
    site.write("short.fpb", &std::fs::read(site.path("a.fpb")).unwrap()[..100]);
    run("restore short.fpb --replace --yes").await.refused(1, &["short.fpb", "truncated"]);
    run("restore a.fpb").await.refused(1, &["exists", "--replace"]);
    run("restore a.fpb --replace").await.refused(1, &["--yes"]);
    run("restore a.fpb --replace --yes --replicas 3").await.refused(1, &["needs a cluster"]);
    run("restore a.fpb --namespace copy").await.exits(0, &["--namespace copy --max-bytes"]);
    assert_eq!(site.list(&["--namespace", "copy"]).await.len(), 1);
    assert_eq!(site.list(&[]).await.len(), 2);

    run("restore a.fpb --replace --yes").await.ok();
    let ids: Vec<_> = site.list(&[]).await.iter().map(|task| task["id"].clone()).collect();
    assert_eq!(ids, [kept]);
    let names = std::fs::read_dir(site.path("")).unwrap().map(|entry| entry.unwrap().file_name());
    assert_eq!(names.filter(|name| name.to_string_lossy().ends_with(".partial")).count(), 0);
}
