use super::*;
use crate::protocol::limits::{BROKER_MESSAGE_BYTES_MIN, PROGRESS_BYTES_MAX};
use crate::protocol::limits::{NAME_BYTES_MAX, WORKER_SEMAPHORES_MAX};
use crate::protocol::payload::Payload;
use crate::protocol::run::question::Answerer;
use crate::protocol::task::state::HeldPermit;
use crate::protocol::trust::count;
use crate::{Cause, ErrorKind, State};

fn failure() -> Verdict {
    Verdict::Failed(Cause::Error, "no".to_owned())
}

#[test]
fn a_takeover_charges_the_lost_attempt_and_fences_out_its_holder() {
    let mut world = World::new(&Wishes::default());
    let old = world.deliver().unwrap();
    assert_eq!(world.step(&claimant()), Step::Park(START + LEASE));
    world.pass(LEASE);
    let new = world.deliver().unwrap();

    assert!(new > old);
    assert_eq!(world.current().record.attempts, 2);
    assert_eq!(world.current().record.history.0[0].cause, "lease_lost");
    assert_eq!(lifecycle::renew(&world.current(), old, world.now), Err(StopReason::LeaseLost));
    assert_eq!(world.finish(old, &Verdict::Done(body(1))), Err(StopReason::LeaseLost));
    assert_eq!(world.finish(new, &Verdict::Done(body(2))), Ok(()));
    assert_eq!(world.step(&claimant()), Step::Ack);
}

#[test]
fn a_late_renewal_counts_while_nobody_has_taken_over() {
    let mut world = World::new(&Wishes::default());
    let fence = world.deliver().unwrap();
    world.pass(LEASE * 3);
    world.put(&lifecycle::renew(&world.current(), fence, world.now).unwrap());
    assert_eq!(world.step(&claimant()), Step::Park(world.now + LEASE));
}

#[test]
fn after_an_outage_the_holder_gets_time_to_renew() {
    let mut world = World::new(&Wishes::default());
    world.deliver().unwrap();
    world.pass(LEASE * 2);
    let just_back = Claimant { reachable_since: world.now, ..claimant() };
    assert_eq!(world.step(&just_back), Step::Park(world.now + seconds(5)));
    world.pass(seconds(5));
    assert!(matches!(world.step(&just_back), Step::Claim(_)));
    assert!(matches!(world.step(&Claimant { holds_it: true, ..just_back }), Step::Park(_)));
}

#[test]
fn losing_the_last_attempts_lease_fails_the_task() {
    let mut world = World::new(&Wishes { attempts: Some(1), ..Wishes::default() });
    world.deliver().unwrap();
    world.pass(LEASE);
    assert_eq!(world.deliver(), None);
    assert_eq!(world.current().record.state, State::Failed);
}

#[test]
fn backoff_doubles_up_to_its_cap_and_jitter_only_adds() {
    let policy = Wishes::default().settle(&Config::default()).unwrap();
    let steps = [1, 2, 3, 9, 10, u32::MAX].map(|attempts| policy.backoff(attempts, 0).as_secs());
    assert_eq!(steps, [1, 2, 4, 256, 300, 300]);
    assert!((1240..1250).contains(&policy.backoff(1, u16::MAX).as_millis()));
}

#[test]
fn a_delivery_is_never_parked_past_the_deadline() {
    let mut world = World::new(&Wishes { deadline: Some(seconds(60)), ..Wishes::default() });
    let fence = world.deliver().unwrap();
    world.finish(fence, &Verdict::Postponed(Duration::MAX)).unwrap();
    assert_eq!(world.step(&claimant()), Step::Park(START + seconds(60)));
    world.pass(seconds(60));
    assert_eq!(world.deliver(), None);
    assert_eq!(world.current().record.state, State::Expired);
}

#[test]
fn a_retry_keeps_the_history_and_the_fence_and_supersedes_the_old_record() {
    let mut world = World::new(&Wishes { attempts: Some(1), ..Wishes::default() });
    let first = world.deliver().unwrap();
    assert_eq!(world.retry().unwrap_err().kind(), ErrorKind::WrongState);
    world.finish(first, &failure()).unwrap();
    let old_record = world.task.clone();
    world.retry().unwrap();

    let state = world.current().record;
    assert_eq!((state.state, state.attempts, state.history.0.len()), (State::Queued, 0, 1));
    assert_eq!(world.deliver(), Some(first + 1), "the clock has not moved");
    assert_eq!(Current::of(&old_record, &world.state), Ok(None));
}

#[test]
fn an_earlier_incarnations_state_counts_as_absent_and_cannot_return() {
    let mut world = World::new(&Wishes::default());
    let first = world.deliver().unwrap();
    world.finish(first, &Verdict::Done(body(1))).unwrap();
    let old_record = world.task.clone();
    world.put_task(new_task(&Wishes::default(), 8, Time(0) + seconds(1_800_000_000)));

    assert_eq!(world.current().record.state, State::Queued);
    assert!(world.deliver().unwrap() > first);
    assert_eq!(Current::of(&old_record, &world.state), Ok(None));
}

#[test]
fn an_answer_or_a_failed_vote_over_a_running_attempt_leaves_a_readable_state() {
    let mut world = World::new(&Wishes::default());
    world.deliver().unwrap();
    let (task, running) = (&world.task, world.current().record);
    for ended in [
        lifecycle::answer(task, &running, body(1), Answerer::Default, None, world.now),
        count::no_quorum(task, &running, "too late", world.now),
    ] {
        world.put(&ended);
        let read = world.current();
        assert_eq!((read.damage, read.record), (None, ended));
    }
}

#[test]
fn a_damaged_state_fails_the_task_and_a_retry_recovers_it() {
    let mut world = World::new(&Wishes::default());
    world.put_bytes("junk");
    assert_eq!(world.deliver(), None);
    let outcome = world.current().record.outcome().unwrap().unwrap();
    assert!(outcome.error.unwrap().contains("cannot be read"));
    world.retry().unwrap();
    assert!(world.deliver().is_some());
}

#[test]
fn the_largest_state_fits_the_smallest_broker() {
    let wishes = Wishes {
        attempts: Some(500),
        backoff: Some((Duration::ZERO, Duration::ZERO)),
        ..Wishes::default()
    };
    let mut world = World::new(&wishes);
    let (holder, ack) = ("h".repeat(64), "a".repeat(512));
    let permit = HeldPermit { semaphore: Some("s".repeat(NAME_BYTES_MAX)), fence: 1 << 52 };
    let permits = &vec![permit; WORKER_SEMAPHORES_MAX + 1];
    let largest = |size| Body::inline(&Payload::from_bytes(vec![0; size]));
    for attempt in 1..=150 {
        let Step::Claim(mut next) =
            world.step(&Claimant { holder: &holder, ack: &ack, permits, ..claimant() })
        else {
            panic!("attempt {attempt} was not claimed");
        };
        next.progress = Some(largest(PROGRESS_BYTES_MAX));
        world.put(&next);
        assert!(world.state.value.as_ref().unwrap().len() < BROKER_MESSAGE_BYTES_MIN - 1024);
        let verdict = match attempt {
            150 => Verdict::Done(largest(BROKER_MESSAGE_BYTES_MIN / 4)),
            _ => Verdict::Failed(Cause::Error, format!("{attempt}:{}", "é".repeat(9000))),
        };
        world.finish(next.fence, &verdict).unwrap();
        assert!(world.state.value.as_ref().unwrap().len() < BROKER_MESSAGE_BYTES_MIN - 1024);
    }
    let history = world.current().record.history.0;
    assert_eq!((history.len(), history[0].attempt, history[1].attempt), (100, 1, 51));
    assert!(history[0].reason.starts_with("1:") && history[99].reason.len() > 4096);
}

#[test]
fn impossible_wishes_are_refused_by_cause() {
    let wish = Wishes::default;
    for (wishes, expected) in [
        (Wishes { deadline: Some(seconds(8 * 86_400)), ..wish() }, "8d is beyond the limit of 7d"),
        (Wishes { deadline: Some(Duration::MAX), ..wish() }, "beyond the limit"),
        (Wishes { deadline: Some(Duration::ZERO), ..wish() }, "longer than zero"),
        (Wishes { delay: seconds(5), deadline: Some(seconds(5)), ..wish() }, "could never run"),
        (Wishes { delay: Duration::MAX, ..wish() }, "could never run"),
        (Wishes { attempts: Some(0), ..wish() }, "attempts must be"),
        (Wishes { attempt_timeout: Some(Duration::ZERO), ..wish() }, "attempt timeout"),
        (Wishes { backoff: Some((seconds(2), seconds(1))), ..wish() }, "backoff"),
    ] {
        let message = wishes.settle(&Config::default()).unwrap_err().to_string();
        assert!(message.contains(expected), "{message}");
    }
}

#[test]
fn a_claim_is_recognised_under_a_bystanders_write_but_not_under_a_rivals() {
    let world = World::new(&Wishes::default());
    let stamped = |mut next: StateRecord, writer, before: &StateRecord| {
        next.stamp(Nonce(writer), before);
        next
    };
    let Step::Claim(claim) = world.step(&claimant()) else { panic!("not claimed") };
    let mine = stamped(claim.clone(), 1, &world.current().record);
    let added_to = stamped(mine.clone(), 2, &mine);
    assert!(added_to.shows(Nonce(1)) && added_to.shows(Nonce(2)));
    // Only a claim stays recognisable.
    assert!(!stamped(added_to.clone(), 3, &added_to).shows(Nonce(2)));
    // The rival has the same name, time, fence and delivery.
    assert!(!stamped(claim, 4, &world.current().record).shows(Nonce(1)));
}

#[test]
fn only_the_first_write_after_a_retry_or_over_leftovers_needs_proof_of_the_task() {
    let mut world = World::new(&Wishes::default());
    let needs_proof = |world: &World| lifecycle::starts_anew(&world.task, &world.current());
    let cancel = |world: &mut World| {
        let mut next =
            lifecycle::cancel(&world.task, &world.current(), world.now).unwrap().unwrap();
        next.writer = Nonce(5);
        world.put(&next);
    };
    assert!(!needs_proof(&world));
    cancel(&mut world);
    assert!(!needs_proof(&world));
    world.retry().unwrap();
    assert!(needs_proof(&world));
    cancel(&mut world);
    assert!(!needs_proof(&world));
    world.put_task(new_task(&Wishes::default(), 8, world.now));
    assert!(needs_proof(&world));
}
