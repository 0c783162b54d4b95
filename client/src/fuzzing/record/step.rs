//! A task's steps and its checkpoint.

use bytes::Bytes;

use crate::fuzzing::checks::{opened, rewritten, spelled};
use crate::fuzzing::fixtures::{self, NOW, body, entry};
use crate::protocol::checkpoint::Checkpoint;
use crate::protocol::checkpoint::record::CheckpointRecord;
use crate::protocol::codec;
use crate::protocol::config::Config;
use crate::protocol::step::{Call, Ending, Opening, StepRecord, UndoRecord, input_digest};
use crate::protocol::task::policy::Wishes;
use crate::protocol::task::record::Nonce;

pub fn run(bytes: &Bytes) {
    let task = fixtures::task();
    if let Ok(Some(found)) = StepRecord::decode(task, "step", &entry(1, bytes)) {
        step(&found);
    }
    if let Ok(Some(found)) = CheckpointRecord::decode(task, &entry(1, bytes)) {
        opened(&found.content).and_then(|content| Checkpoint::from_json(content.as_json()?).ok());
        rewritten(&CheckpointRecord::new(task, Some(found), body(), None, Nonce(1), NOW));
    }
}

fn step(found: &StepRecord) {
    let task = fixtures::task();
    [found.started_at, found.at].into_iter().for_each(spelled);
    found.result.as_ref().and_then(opened);
    _ = (found.halts(task.id()), found.check_run(1));
    _ = found.undo.as_ref().map(|undo| Wishes::like(&undo.policy).settle(&Config::default()));

    let close = |ending| StepRecord::close(Some(found), "pay", (found.fence, None), &ending, NOW);
    let endings = [Ending::Done(body()), Ending::Failed("no".to_owned())].map(close);
    let settled = [found.settle(None, NOW), found.settle(Some(&body()), NOW)];
    for next in endings.into_iter().chain(settled).flatten().chain(start(Some(found))) {
        let again = StepRecord::decode(task, "step", &entry(2, &rewritten(&next)));
        assert!(matches!(again, Ok(Some(_))), "{again:?}");
    }
}

fn start(found: Option<&StepRecord>) -> Option<StepRecord> {
    let policy = fixtures::task().submission.policy.clone();
    let call = Call {
        name: "pay".to_owned(),
        input: input_digest(&fixtures::payload()).unwrap(),
        unsafe_to_repeat: false,
        fence: 5,
        nonce: Nonce(6),
        abandoned: Vec::new(),
        undo: Some(UndoRecord { subject: "refund".to_owned(), input: body(), policy, order: 1 }),
    };
    match StepRecord::open(fixtures::task(), found, &call, NOW) {
        Opening::Start(intent) => Some(*intent),
        _ => None,
    }
}

pub fn seeds() -> Vec<Bytes> {
    let started = start(None).unwrap();
    let ending = Ending::Failed("no".to_owned());
    let failed = StepRecord::close(Some(&started), "pay", (5, None), &ending, NOW).unwrap();
    vec![codec::encode(&started), codec::encode(&failed)]
}
