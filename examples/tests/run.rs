//! Runs every example against a broker of its own.

use std::path::Path;
use std::process::Command;

use fencepost_client::{Client, NamespaceOptions};
use fencepost_testkit::{Cluster, Postgres, Process};

/// Each example, and the last line that it prints.
const EXAMPLES: &[(&str, &str)] = &[
    ("dead_letters", "total 50"),
    ("hello", "42"),
    ("idempotency", "append: NotIdempotent, ensure: Idempotent"),
    ("leases", "the report says: written by b"),
    ("limits", "10 tasks, 1 call, at most 2 at once"),
    ("postgres_counter", "lost updates: 6 without the guard, 0 with it"),
    ("merge_check", "wrong results in the final answer: 14 of 30 with no merge check, 0 with one"),
    ("progress", "5 words"),
    ("research_team", "1 report published, 1 slot released"),
    ("shared_notes", "complete with 3 arrivals"),
    ("signed_vote", "complaint, say 3 of 4"),
    ("topics", "acknowledged by all 2: true"),
    ("steps", "1 charge, 1 email"),
];

#[tokio::test]
async fn each_example_prints_its_answer_and_can_be_run_again() {
    // `cargo test` builds the examples beside the folder that holds this binary.
    let built = std::env::current_exe().unwrap().parent().unwrap().with_file_name("examples");
    for (name, last_line) in EXAMPLES {
        if name.starts_with("postgres") && !Postgres::is_available() {
            continue;
        }
        let cluster = Cluster::single().await;
        Client::builder().servers(cluster.url(0)).init(NamespaceOptions::new()).await.unwrap();
        for _ in 0..2 {
            let mut command = Command::new(built.join(name));
            command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
            let mut example = Process::spawn(command.env("NATS_URL", cluster.url(0)));
            let lines = example.remaining_lines().await;
            assert!(example.wait().await.success(), "{name}: {lines:?}");
            assert_eq!(lines.last().map(String::as_str), Some(*last_line));
        }
    }
}

#[test]
fn no_example_is_left_out() {
    let files = Path::new(env!("CARGO_MANIFEST_DIR")).read_dir().unwrap().map(Result::unwrap);
    for file in files.filter_map(|file| file.file_name().into_string().ok()) {
        let listed = |name: &str| EXAMPLES.iter().any(|example| example.0 == name);
        assert!(file.strip_suffix(".rs").is_none_or(listed), "{file} is never run");
    }
}

#[test]
fn the_readme_shows_the_first_example_as_it_is() {
    let (_, code) = include_str!("../hello.rs").split_once("\n\n").unwrap();
    assert!(include_str!("../../README.md").contains(code));
}
