//! `fencepost checkpoint`

use std::fs;

use serde_json::{Value, json};

use crate::support::{BINARY, Site, assert_has, pids};

/// Of `abc`.
const DIGEST: &str = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad";

fn listing(path: &str) -> Value {
    json!({ "version": 1, "phase": "é", "outputs": { "draft": { "path": path, "sha256": DIGEST } } })
}

async fn show(site: &Site, id: &str) -> Value {
    site.run(&["checkpoint", "show", id, "--json"]).await.ok().json()
}

#[tokio::test]
async fn a_checkpoint_is_saved_resumed_exported_and_imported() {
    let site = Site::new().await;
    site.write("draft.md", "abc");
    let script = format!(
        "[ $FENCEPOST_ATTEMPT = 1 ] || exec '{BINARY}' checkpoint show --json
         '{BINARY}' checkpoint save é --next-action edit --file draft=draft.md --output n=3; exit 1"
    );
    let _worker = site.worker(&[], &script).await;
    let task = site.finish(&["1"]).await;
    let (id, mut saved) = (task["id"].as_str().unwrap(), listing("draft.md"));
    (saved["next_action"], saved["outputs"]["n"]) = (json!("edit"), json!({ "value": 3 }));
    assert_eq!(task["result"], saved);
    assert_has(&site.run(&["checkpoint", "show", id]).await.ok().stdout, &["edit", DIGEST]);

    // A reader that has the old file open keeps all of it.
    site.write("out.json", "old");
    let old = fs::File::open(site.path("out.json")).unwrap();
    site.run(&["checkpoint", "export", id, "out.json"]).await.ok();
    assert_eq!(std::io::read_to_string(old).unwrap(), "old");

    let other = site.run(&["submit", "other", "1", "--json"]).await.ok().json();
    let other = other["id"].as_str().unwrap();
    assert_eq!(show(&site, other).await, Value::Null);
    site.run(&["checkpoint", "export", other, "out.json"]).await.refused(1, &["no checkpoint"]);
    site.run(&["checkpoint", "import", other, "out.json"]).await.ok();
    assert_eq!(show(&site, other).await, saved);
}

#[tokio::test]
async fn a_bad_import_is_refused_and_the_stored_checkpoint_stays() {
    let site = Site::new().await;
    let id = site.submit(&["1"]).await;
    fs::create_dir(site.path("in")).unwrap();
    for (name, text) in [("in/draft.md", "abc"), ("in/edited.md", "abd"), ("outside.md", "abc")] {
        site.write(name, text);
    }
    std::os::unix::fs::symlink("../outside.md", site.path("in/link.md")).unwrap();
    let import = ["checkpoint", "import", &id, "in/c.json"];
    let good = listing("draft.md");
    let windows = format!("\u{feff}{good:#}\n").replace('\n', "\r\n");
    site.write("in/c.json", windows.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>());
    site.run(&import).await.ok();

    for (text, words) in [
        (listing("edited.md").to_string(), "sha256 field"),
        (listing("missing.md").to_string(), "cannot read missing.md"),
        (listing("../outside.md").to_string(), "/outputs/draft/path"),
        (listing("link.md").to_string(), "leads out of"),
        (listing(".").to_string(), "not a regular file"),
        (r#"{"version": 1, "phase": 3}"#.to_owned(), "/phase"),
        (r#"{"version": 1, "pha"#.to_owned(), "c.json"),
        (format!("```json\n{good}\n```"), "Markdown"),
        (String::new(), "is empty"),
    ] {
        site.write("in/c.json", text);
        site.run(&import).await.refused(1, &[words]);
    }

    let _worker = site.worker(&[], "echo $$ > started; sleep 600").await;
    pids(&site.path("started"), 1).await;
    site.write("in/c.json", r#"{"version": 1, "phase": "next"}"#);
    site.run(&import).await.refused(1, &["holds"]);
    site.run(&[&import[..], &["--fence", "1"]].concat()).await.refused(1, &["stale"]);
    assert_eq!(show(&site, &id).await, good);
    let fence = site.show(&id).await["fence"].to_string();
    site.run(&[&import[..], &["--fence", &fence]].concat()).await.ok();
    assert_eq!(show(&site, &id).await["phase"], "next");
}
