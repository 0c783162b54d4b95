//! A checkpoint file.

use std::path::{Component, Path};

use super::Target;
use crate::ErrorKind;
use crate::protocol::checkpoint::{Checkpoint, Output};

pub static TARGET: Target = Target::new(run, seeds);

fn run(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else { return };
    let Ok(checkpoint) = Checkpoint::from_json(text) else { return };
    for output in checkpoint.outputs.values() {
        if let Output::File { path, .. } = output {
            let stays = |part| matches!(part, Component::Normal(_) | Component::CurDir);
            assert!(Path::new(path).components().all(stays), "{path}");
        }
    }
    match checkpoint.to_payload() {
        Ok(saved) => assert_eq!(Checkpoint::from_json(saved.as_json().unwrap()), Ok(checkpoint)),
        Err(why) => assert_eq!(why.kind(), ErrorKind::TooLarge, "{why}"),
    }
}

fn seeds() -> Vec<Vec<u8>> {
    let sha256 = "0123456789abcDEF".repeat(4);
    let whole = format!(
        r#"{{"$schema": "s", "version": 1.0, "phase": "draft", "next_action": "review", "outputs": {{
            "a/~": {{"value": [1, {{"b": null}}]}}, "notes": {{"path": "out/a.md", "sha256": "{sha256}"}}
        }}}}"#
    );
    vec![whole.into_bytes(), br#"{"version":1,"phase":"a","outputs":null}"#.into()]
}
