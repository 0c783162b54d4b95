use proptest::prelude::*;

use super::value::ValueRecord;
use super::*;
use crate::protocol::codec;
use crate::protocol::payload::{Body, IntoPayload};
use crate::protocol::rate::{Rate, RateRecord};
use crate::protocol::testing::seeded;

fn at(seconds: u64) -> Time {
    Time(1_800_000_000_000_000) + Duration::from_secs(seconds)
}

fn ticket(token: u64, until: u64) -> Ticket {
    Terms { holder: format!("h{token}"), ..Terms::new(1) }.ticket(Nonce(token), at(until))
}

fn holders(record: &LeaseRecord) -> Vec<u64> {
    record.holders.iter().map(|grant| grant.token.0).collect()
}

#[test]
fn a_tickets_unknown_field_cannot_collide_with_its_grants_own() {
    let (mut record, mut odd) = (LeaseRecord::default(), ticket(1, 60));
    odd.unknown.extend(["fence", "ends_at", "note"].map(|name| (name.to_owned(), 7.into())));
    record.request(&odd, 1, 9, at(0));
    let read: LeaseRecord = codec::decode(&codec::encode(&record)).unwrap();
    assert_eq!(read, record);
    assert_eq!(Vec::from_iter(read.holders[0].unknown.keys()), ["note"]);
}

#[test]
fn a_release_hands_over_in_order_and_nobody_jumps_the_queue() {
    let mut record = LeaseRecord::default();
    for token in 1..=3 {
        assert!(record.request(&ticket(token, 100), 1, 9, at(0)));
        assert!(!record.request(&ticket(token, 100), 1, 9, at(0)), "a repeat changes nothing");
    }
    record.leave(Nonce(1), at(1));
    assert_eq!((holders(&record), record.holders[0].expires_at), (vec![2], at(1) + PICKUP));

    // The second never picks it up. A newcomer's try then serves the third, not itself.
    assert!(record.request(&ticket(4, 0), 1, 9, at(4)));
    assert_eq!((holders(&record), record.queue.len()), (vec![3], 0));
}

#[test]
fn a_resumed_grant_ends_by_its_fence_but_not_by_its_old_token() {
    let mut record = LeaseRecord::default();
    record.request(&ticket(1, 0), 1, 9, at(0));
    let fence = record.fence;
    assert!(!record.resume(fence, Nonce(3), at(15)), "an ended grant is not resumed");
    assert!(record.resume(fence, Nonce(2), at(14)));
    assert!(!record.leave(Nonce(1), at(20)));
    assert_eq!(holders(&record), [2]);
    assert!(record.release(fence, at(20)) && record.holders.is_empty());
}

#[test]
fn an_ended_lease_is_never_renewed_and_a_longest_hold_ends_it() {
    let terms = Terms { longest_hold: Some(Duration::from_secs(20)), ..Terms::new(1) };
    let mut record = LeaseRecord::default();
    record.request(&terms.ticket(Nonce(1), at(0)), 1, 9, at(0));
    let fence = record.fence;
    assert!(!record.clone().renew(fence, at(15)));
    assert!(record.renew(fence, at(14)));
    let grant = record.held(fence, at(14)).unwrap();
    assert_eq!((grant.expires_at, grant.renew_at(at(14))), (at(20), None));
    assert!(grant.good_until() < at(20));
}

#[test]
fn a_full_record_fits_its_message() {
    let bytes = 32 * 1024;
    let terms =
        Terms { holder: "h".repeat(99), longest_hold: Some(LEASE_MAX), ttl: LEASE_MAX, permits: 1 };
    let (mut record, room) = (LeaseRecord::default(), Terms::room(bytes));
    for token in 0..1000 {
        record.request(&terms.ticket(Nonce(u64::MAX - token), at(9)), room as u32, room, at(0));
    }
    assert_eq!((record.holders.len(), record.queue.len()), (room, room));
    assert!(codec::encode(&record).len() <= bytes);
}

#[test]
fn golden_records() {
    let mut lease = LeaseRecord::default();
    lease.request(&ticket(1, 0), 1, 9, at(0));
    lease.request(&ticket(2, 60), 1, 9, at(0));
    let value =
        ValueRecord::new(lease.fence, at(1), Some(Body::inline(&7.into_payload().unwrap())));
    let mut rate = RateRecord::default();
    rate.reserve(Rate { count: 1, per: Duration::from_secs(1), burst: 1 }, at(0), at(0)).unwrap();

    let written = [codec::encode(&lease), codec::encode(&value), codec::encode(&rate)];
    let golden = include_str!("golden.hex").lines();
    let golden: Vec<_> =
        golden.map(|hex| data_encoding::HEXLOWER.decode(hex.as_bytes()).unwrap()).collect();
    assert_eq!(written.to_vec(), golden);
    assert_eq!((codec::decode(&golden[0]), codec::decode(&golden[1])), (Ok(lease), Ok(value)));
    assert_eq!(codec::decode(&golden[2]), Ok(rate));
}

proptest! {
    #![proptest_config(seeded(1000))]

    /// Each step is made under a clock that may be wrong by up to 20 seconds.
    #[test]
    fn permits_are_bounded_fences_rise_and_waiters_keep_their_order(
        permits in 1..4_u32,
        script in prop::collection::vec((0..4_u8, 0..40_u64, 0..3_u64, 0..20_u64), 0..80),
    ) {
        let (mut record, mut clock, mut highest) = (LeaseRecord::default(), 0, 0);
        for (step, (act, who, passed, skew)) in script.into_iter().enumerate() {
            clock += passed;
            let (before, now) = (record.clone(), at(clock + skew));
            match act {
                0 | 1 => _ = record.request(&ticket(step as u64, clock + who), permits, 9, now),
                2 => _ = record.leave(Nonce(who), now),
                _ => _ = record.renew(before.holders.first().map_or(0, |grant| grant.fence), now),
            }
            prop_assert!(record.holders.len() <= permits as usize);
            for grant in record.holders.iter().filter(|grant| before.granted(grant.token).is_none()) {
                prop_assert!(grant.fence > highest);
                highest = grant.fence;
                prop_assert!(record.queue.iter().all(|waiter| waiter.token.0 > grant.token.0), "overtook");
            }
            for lost in before.live(now).filter(|grant| record.granted(grant.token).is_none()) {
                prop_assert!(act == 2 && lost.token.0 == who, "a live lease was taken away");
            }
        }
    }
}
