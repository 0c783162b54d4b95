//! Spawns, tallies, budgets, pointers and a vote's seats.

use bytes::Bytes;

use crate::fuzzing::checks::{read, rewritten, spelled};
use crate::fuzzing::fixtures::{self, NOW, entry, kin};
use crate::protocol::codec;
use crate::protocol::id::TaskId;
use crate::protocol::run::budget::{Charge, Purpose, RunRecord};
use crate::protocol::run::link::RunTerms;
use crate::protocol::run::spawn::{Pointer, SpawnRecord};
use crate::protocol::run::tally::{Mark, Need, Tally};
use crate::protocol::task::record::Nonce;
use crate::protocol::trust::seats::Seats;

pub fn run(bytes: &Bytes) {
    let parent = fixtures::task().kin();
    if let Ok(Some(spawn)) = SpawnRecord::decode(&parent, "spawn", &entry(1, bytes)) {
        rewritten(&spawn);
        spelled(spawn.due);
        for index in [0, spawn.count / 2].into_iter().filter(|index| *index < spawn.count) {
            let child = spawn.member(&parent, index).id;
            assert_eq!(child.as_str().parse::<TaskId>(), Ok(child));
        }
        assert!(matches!(spawn.over(Some(&spawn)), Ok(None)));
    }
    if let Some(record) = read(bytes) {
        tally(record);
    }
    if let Some(record) = read::<RunRecord>(bytes) {
        budget(record.clone(), &record.last.unwrap_or_else(charge));
    }
    if let Some(charge) = read::<Charge>(bytes) {
        _ = charge.key();
        budget(RunRecord::default(), &charge);
    }
    if let Some(pointer) = read::<Pointer>(bytes) {
        pointer.key(Pointer::WAITER, &parent.id);
    }
    if let Some(mut seats) = read::<Seats>(bytes) {
        assert!(!seats.take(1, "ann", NOW) || seats.of("ann") == Some(1));
    }
}

fn tally(mut tally: Tally) {
    let generation = tally.generation;
    let marks = [Mark::Succeeded, Mark::Expired, Mark::Skipped, Mark::Failed];
    tally.mark(&Vec::from_iter((2..).zip(marks).map(|(index, mark)| (index, mark, generation))));
    assert!(!tally.is_open(2));
    for need in [Need::All, Need::Ended, Need::Some(2), Need::Some(u32::MAX)] {
        _ = [0, 6, tally.created].map(|count| tally.standing(need, count));
    }
    tally.choose(3, 6);
    rewritten(&tally);
    if tally.begin(generation.saturating_add(1), |index| index != 2) {
        assert!(tally.is_open(2) && tally.winners().all(|index| index != 2));
    }
}

fn budget(mut record: RunRecord, charge: &Charge) {
    let terms = RunTerms { budget: [("tokens".to_owned(), 5)].into(), ..RunTerms::default() };
    match record.charged(&terms, charge) {
        Ok(Ok(next)) => record = next,
        Ok(Err(short)) => assert!(record.raise(&terms, &short, None), "{}", short.error()),
        Err(_) => {}
    }
    record.advance(1, NOW);
    rewritten(&record);
}

fn charge() -> Charge {
    Charge::new(kin(), Purpose::Charge, "call", "tokens", 4)
}

pub fn seeds() -> Vec<Bytes> {
    let spawn = SpawnRecord::new(&kin(), 1, "all", "digest".into(), &["a", "b", "a"], NOW);
    let (mut seats, mut run) = (Seats::default(), RunRecord::default());
    seats.take(1, "bob", NOW);
    run.advance(3, NOW);
    vec![
        codec::encode(&spawn.unwrap()),
        codec::encode(&charge()),
        codec::encode(&Pointer::new(kin().id, Nonce(1))),
        codec::encode(&seats),
        codec::encode(&run),
    ]
}
