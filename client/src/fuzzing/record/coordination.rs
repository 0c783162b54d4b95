//! Leases, their values, rates, barriers and the shared log.

use bytes::Bytes;

use crate::fuzzing::checks::{opened, read, rewritten, shown, spelled};
use crate::fuzzing::fixtures::{self, MINUTE, NOW, entry};
use crate::lease::Holding;
use crate::protocol::barrier::terms::{self, Parties, Room};
use crate::protocol::barrier::{self, BarrierRecord, Step, Wish};
use crate::protocol::codec;
use crate::protocol::lease::value::ValueRecord;
use crate::protocol::lease::{LeaseRecord, Terms};
use crate::protocol::rate::{Rate, RateRecord};
use crate::protocol::shared_log::call::CallRecord;
use crate::protocol::shared_log::{Draft, Head, LogRecord, Search};
use crate::protocol::task::record::Nonce;

pub fn run(bytes: &Bytes) {
    if let Some(record) = read(bytes) {
        lease(record);
    }
    if let Some(record) = read::<ValueRecord>(bytes) {
        spelled(record.at);
        record.value.as_ref().and_then(opened);
    }
    if let Some(record) = read(bytes) {
        rate(&record);
    }
    if let Some(record) = read::<BarrierRecord>(bytes) {
        [record.opened_at, record.deadline()].into_iter().for_each(spelled);
        assert!(record.missing().count() <= record.names.len());
        record.arrivals.iter().filter_map(|came| came.value.as_ref()).for_each(|it| _ = opened(it));
        arrive(Some(record), &terms::Terms::default(), "b").as_ref().map(rewritten);
    }
    if let Some(record) = read(bytes) {
        log(&record, bytes);
    }
    if read::<CallRecord>(bytes).is_some() {
        let version = CallRecord::after(&entry(1, bytes));
        let question = Search::from(Head { version, ..Head::default() }).question();
        assert!(question.is_none_or(|next| next > version));
    }
}

fn lease(mut record: LeaseRecord) {
    for grant in &record.holders {
        shown(&Holding::from(grant));
        assert!(grant.good_until() <= grant.expires_at);
        assert!(grant.first_renewal(NOW).is_none_or(|time| time >= NOW));
    }
    rewritten(&record.clone().disowned(NOW, Nonce(3)));
    let (fence, token) = (record.fence, Nonce(99));
    let first = record.holders.first().map_or(0, |grant| grant.fence);
    assert_eq!(record.held(first, NOW).is_some(), record.resume(first, Nonce(98), NOW));
    record.request(&Terms::new(2).ticket(token, NOW + MINUTE), 2, 10, NOW);
    _ = (record.next_expiry(token), record.waiting(NOW), record.park(token, (5, "ack")));
    _ = (record.release(first, NOW), record.unpark());
    rewritten(&record);
    record.leave(token, NOW + MINUTE);
    assert!(record.fence >= fence && record.granted(token).is_none());
}

fn rate(record: &RateRecord) {
    let year = MINUTE * 60 * 24 * 366;
    for (count, per, burst) in [(1, MINUTE, 1), (u32::MAX, MINUTE, 1), (1, year, u32::MAX)] {
        match record.clone().reserve(Rate { count, per, burst }, NOW, NOW + MINUTE) {
            Ok(turn) => assert!((NOW..=NOW + MINUTE).contains(&turn)),
            Err(turn) => assert!(turn > NOW + MINUTE),
        }
    }
}

fn arrive(
    found: Option<BarrierRecord>,
    terms: &terms::Terms,
    party: &str,
) -> Option<BarrierRecord> {
    let wish = Wish::Arrive { party: party.to_owned(), value: Some(fixtures::payload()) };
    let room = Room { longest_span: MINUTE, record_bytes: 1 << 17 };
    let (Step::Done(next) | Step::Write(next)) =
        barrier::decide(found, terms, &wish, room, NOW).ok()?;
    Some(next)
}

fn draft() -> Draft {
    Draft::new("ann", &fixtures::payload(), 100).unwrap()
}

fn log(record: &LogRecord, bytes: &Bytes) {
    spelled(record.at);
    opened(&record.value);
    let head = Head { version: record.version, entry: entry(1, bytes) };
    _ = draft().is_stored_as(&head, Nonce(7));
    let next = draft().after(&head, NOW, Nonce(8)).expect("a readable log can be appended to");
    assert!(next.at >= record.at && next.version >= record.version);
}

pub fn seeds() -> Vec<Bytes> {
    let mut lease = LeaseRecord::default();
    let terms = Terms { holder: "a".to_owned(), longest_hold: Some(MINUTE), ..Terms::new(1) };
    for token in (1..4).map(Nonce) {
        lease.request(&terms.ticket(token, NOW + MINUTE * 2), 1, 10, NOW);
        lease.park(token, (token.0, "ack"));
    }
    let parties = Parties::Names(["a", "b"].map(str::to_owned).into());
    let terms = terms::Terms { parties: Some(parties), span: Some(MINUTE) };
    vec![
        codec::encode(&lease),
        codec::encode(&arrive(None, &terms, "a").unwrap()),
        codec::encode(&draft().after(&Head::default(), NOW, Nonce(7)).unwrap()),
        codec::encode(&CallRecord::new(3)),
    ]
}
