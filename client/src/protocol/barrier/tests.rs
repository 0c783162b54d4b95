use std::time::Duration;

use data_encoding::HEXLOWER;

use super::terms::PARTY_BYTES_MAX;
use super::*;
use crate::protocol::codec;

const ROOM: Room = Room { longest_span: Duration::MAX, record_bytes: 32 * 1024 };

fn terms(parties: Parties) -> Terms {
    Terms { parties: Some(parties), span: Some(Duration::from_millis(1)) }
}

fn arrive(party: &str, value: &str) -> Wish {
    Wish::Arrive { party: party.to_owned(), value: Some(Payload::from_json(value).unwrap()) }
}

fn written(found: Option<BarrierRecord>, terms: &Terms, wish: &Wish, now: u64) -> BarrierRecord {
    match decide(found, terms, wish, ROOM, Time(now)) {
        Ok(Step::Write(record)) => record,
        other => panic!("{other:?}"),
    }
}

#[test]
fn the_golden_record_is_written_and_read_unchanged() {
    let golden = "88a17601a677726974657200a77061727469657302a56e616d657392a161a162\
                  a96f70656e65645f617464ab646561646c696e655f6d7301a57374617465a46f70656e\
                  a86172726976616c739183a57061727479a161a2617464\
                  a576616c756582a8656e636f64696e67a46a736f6ea464617461c4023432";
    let terms = terms(Parties::Names(["b".to_owned(), "a".to_owned()].into()));
    let record = written(None, &terms, &arrive("a", "42"), 100);
    assert_eq!(HEXLOWER.encode(&codec::encode(&record)), golden);
    assert_eq!(codec::decode(&codec::encode(&record)), Ok(record));
    assert_eq!(Place::of("a.b").unwrap().key, "barrier.a=2Eb");
}

#[test]
fn the_last_arrival_counts_until_the_deadline_and_the_outcome_stays() {
    let terms = terms(Parties::Count(2));
    let open = written(None, &terms, &arrive("a", "1"), 0);
    let complete = written(Some(open.clone()), &terms, &arrive("b", "2"), 999);
    assert_eq!(complete.state, BarrierState::Complete);
    let later = decide(Some(complete.clone()), &terms, &Wish::Look, ROOM, Time(5000));
    assert_eq!(later, Ok(Step::Done(complete)));

    let expired = written(Some(open), &terms, &arrive("b", "2"), 1000);
    assert_eq!((expired.state, expired.arrivals.len()), (BarrierState::Expired, 1));
    let slow_clock = decide(Some(expired), &terms, &arrive("b", "2"), ROOM, Time(10));
    assert_eq!(slow_clock.unwrap_err().kind(), ErrorKind::WrongState);
}

#[test]
fn unknown_fields_survive_a_rewrite() {
    let terms = terms(Parties::Count(2));
    let mut newer = written(None, &terms, &arrive("a", "1"), 0);
    newer.unknown.insert("quorum".to_owned(), 1.into());
    newer.arrivals[0].unknown.insert("signature".to_owned(), vec![1_u8, 2].into());
    let read = codec::decode(&codec::encode(&newer)).unwrap();
    let next = written(Some(read), &terms, &arrive("b", "2"), 1);
    assert_eq!((&next.unknown, &next.arrivals[0]), (&newer.unknown, &newer.arrivals[0]));
}

#[test]
fn the_fullest_barrier_fits_its_room() {
    let names: BTreeSet<_> = (0..64).map(|n| format!("{n:0PARTY_BYTES_MAX$}")).collect();
    let terms = terms(Parties::Names(names.clone()));
    assert_eq!(terms.check(ROOM), Ok(()));
    let (value, mut record) = (Payload::from_bytes(vec![0; ROOM.value_bytes(64)]), None);
    for party in names {
        let wish = Wish::Arrive { party, value: Some(value.clone()) };
        record = Some(written(record, &terms, &wish, 1 << 60));
    }
    assert!(codec::encode(&record).len() <= ROOM.record_bytes + 256);
}
