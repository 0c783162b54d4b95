//! Follows the histories in a folder as they grow.

use std::collections::HashMap;
use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};

use super::{Call, Entry, History, Life, Note, Op, Outcome, Reply, Time};

pub struct Reader {
    folder: PathBuf,
    tails: HashMap<PathBuf, Tail>,
    history: History,
}

struct Tail {
    file: BufReader<File>,
    /// A line that has not ended yet. It never does if its writer was killed in the middle of it.
    line: Vec<u8>,
    life: usize,
    /// The index of each call that has not ended, by its number.
    open: HashMap<u64, usize>,
}

impl Reader {
    pub fn new(folder: &Path) -> Self {
        Self { folder: folder.to_owned(), tails: HashMap::new(), history: History::default() }
    }

    /// All that has been written by now.
    pub fn read(&mut self) -> &History {
        for entry in self.folder.read_dir().unwrap() {
            let tail = self.tails.entry(entry.unwrap().path());
            tail.or_insert_with_key(|path| Tail::open(path, &mut self.history))
                .read(&mut self.history);
        }
        &self.history
    }

    pub fn finish(mut self) -> History {
        self.read();
        self.history
    }
}

impl Tail {
    fn open(path: &Path, history: &mut History) -> Self {
        let (agent, born) = path.file_stem().unwrap().to_str().unwrap().split_once('.').unwrap();
        let life = history.lives.len();
        let (agent, born) = (agent.to_owned(), born.parse().unwrap());
        history.lives.push(Life { agent, born, ..Life::default() });
        let file = BufReader::new(File::open(path).unwrap());
        Self { file, line: Vec::new(), life, open: HashMap::new() }
    }

    fn read(&mut self, history: &mut History) {
        while self.file.read_until(b'\n', &mut self.line).unwrap() > 0 && self.line.ends_with(b"\n")
        {
            let (at, entry) = serde_json::from_slice(&self.line)
                .unwrap_or_else(|error| panic!("{error}: {}", String::from_utf8_lossy(&self.line)));
            self.line.clear();
            self.take(at, entry, history);
        }
    }

    fn take(&mut self, at: Time, entry: Entry, history: &mut History) {
        let life = &mut history.lives[self.life];
        life.last_entry = at;
        let (number, outcome) = match entry {
            Entry::Ok(number, reply) => (number, Outcome::Ok(reply)),
            Entry::Error(number, name) => (number, Outcome::of_error(&name)),
            Entry::Invoke(number, call) => {
                self.open.insert(number, history.ops.len());
                let outcome = Outcome::of_error(Outcome::UNANSWERED);
                let op = Op { life: self.life, invoked: at, ended: Time::MAX, call, outcome };
                return history.ops.push(op);
            }
            Entry::Note(Note::Clock(wall)) => return life.clock = Some((at, wall)),
            Entry::Note(Note::Drained) => return life.is_drained = true,
            Entry::Note(note) => {
                if let Note::Began { .. } = note {
                    life.last_began = at;
                }
                return history.notes.push((at, note));
            }
        };
        let op = &mut history.ops[self.open.remove(&number).expect("it was invoked")];
        match (&op.call, outcome.reply()) {
            (_, Some(Reply::Accepted { id, .. })) => {
                life.last_accepted = life.last_accepted.max(op.invoked);
                history.accepted.insert(id.clone());
            }
            (Call::Wait { .. }, Some(_)) => life.last_awaited = life.last_awaited.max(op.invoked),
            _ => {}
        }
        (op.ended, op.outcome) = (at, outcome);
    }
}

#[test]
fn a_history_that_is_cut_short_leaves_its_last_call_unknown() {
    let folder = tempfile::tempdir().unwrap();
    let lines = r#"[1,{"invoke":[0,{"acquire":{"lease":"a"}}]}]
[2,{"error":[0,"Held"]}]
[3,{"invoke":[1,{"acquire":{"lease":"a"}}]}]
[4,{"ok":[1,{"fence":7}]}]
[5,{"invoke":[2,{"release":{"lease":"a","fence":7}}]}]
[6,{"ok":[2,"do"#;
    std::fs::write(folder.path().join("rust-0.1.jsonl"), lines).unwrap();
    let history = Reader::new(folder.path()).finish();
    let seen = Vec::from_iter(history.ops.into_iter().map(|op| (op.invoked, op.ended, op.outcome)));
    let expected = [
        (1, 2, Outcome::Fail("Held".into())),
        (3, 4, Outcome::Ok(Reply::Fence(7))),
        (5, Time::MAX, Outcome::Unknown(Outcome::UNANSWERED.into())),
    ];
    assert_eq!(seen, expected);
}
