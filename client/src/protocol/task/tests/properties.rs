//! Actors with stale views and skewed clocks race on one task, and the promises are checked after
//! every write.

use proptest::prelude::*;

use super::*;
use crate::protocol::testing::seeded;
use crate::{Cause, State};

const ATTEMPTS: u32 = 3;

#[derive(Clone, Debug)]
enum Act {
    Read,
    Deliver,
    Renew,
    Finish(Verdict),
    Cancel,
    Notice,
    Retry,
    Pass(u64),
}

fn act() -> impl Strategy<Value = Act> {
    prop_oneof![
        8 => Just(Act::Read),
        8 => Just(Act::Deliver),
        2 => Just(Act::Renew),
        1 => any::<u64>().prop_map(|n| Act::Finish(Verdict::Done(body(n)))),
        3 => Just(Act::Finish(Verdict::Failed(Cause::Error, "no".to_owned()))),
        1 => Just(Act::Finish(Verdict::Failed(Cause::GaveUp, "never".to_owned()))),
        2 => (0..9_u64).prop_map(|n| Act::Finish(Verdict::Postponed(seconds(n)))),
        1 => Just(Act::Cancel),
        1 => Just(Act::Notice),
        3 => Just(Act::Retry),
        6 => (0..25_u64).prop_map(Act::Pass),
    ]
}

struct Actor {
    task: StoredTask,
    seen: Current,
    fence: u64,
    skew: Duration,
}

impl Actor {
    /// The state that this actor would swap in, judging only by what it has seen.
    fn decide(&self, act: &Act, now: Time) -> Option<StateRecord> {
        let Self { task, seen, fence, .. } = self;
        match act {
            Act::Deliver => match lifecycle::on_delivery(task, seen, &claimant(), now) {
                Step::Claim(next) | Step::Settle(next) => Some(next),
                Step::Park(time) => {
                    assert!(now < time && time <= task.record.deadline);
                    None
                }
                Step::Tend => panic!("a task outside any run has nothing to tend"),
                Step::Ack => {
                    assert!(seen.record.state.is_final());
                    None
                }
            },
            Act::Renew => lifecycle::renew(seen, *fence, now).ok(),
            Act::Finish(verdict) => lifecycle::finish(task, seen, *fence, verdict, now, 99).ok(),
            Act::Cancel => lifecycle::cancel(task, seen, now).ok()?,
            Act::Notice => lifecycle::overdue(task, seen, now),
            Act::Read | Act::Retry | Act::Pass(_) => None,
        }
    }
}

proptest! {
    #![proptest_config(seeded(1500))]

    #[test]
    fn the_promises_hold_in_any_order(
        skews in prop::array::uniform3(0..40_u64),
        script in prop::collection::vec((0..3_usize, act()), 0..120),
    ) {
        let wishes = Wishes { attempts: Some(ATTEMPTS), deadline: Some(seconds(120)), ..Wishes::default() };
        let mut world = World::new(&wishes);
        let mut actors = skews.map(|skew| {
            Actor { task: world.task.clone(), seen: world.current(), fence: 0, skew: seconds(skew) }
        });
        let mut highest_fence = 0;
        for (who, act) in script {
            let (actor, before) = (&mut actors[who], world.current().record);
            match act {
                Act::Read => (actor.task, actor.seen) = (world.task.clone(), world.current()),
                Act::Pass(span) => world.pass(seconds(span)),
                Act::Retry => {
                    let allowed = before.state.is_final() && before.state != State::Succeeded;
                    prop_assert_eq!(world.retry().is_ok(), allowed);
                }
                _ => {}
            }
            let Some(next) = actor.decide(&act, world.now + actor.skew) else { continue };
            if actor.seen.revision != world.state.revision {
                continue;
            }
            world.put(&next);
            actor.seen = world.current();

            prop_assert_eq!(&actor.seen.record, &next, "a written state reads back whole");
            prop_assert!(!before.state.is_final(), "one outcome: {:?} was overwritten", before.state);
            prop_assert!(next.attempts <= ATTEMPTS);
            if matches!(act, Act::Deliver) && next.state == State::Running {
                prop_assert!(next.fence > highest_fence, "fences strictly rise");
                (highest_fence, actor.fence) = (next.fence, next.fence);
            } else if matches!(act, Act::Renew | Act::Finish(_)) {
                prop_assert_eq!(actor.fence, highest_fence, "an old owner's write counted");
            }
        }

        // Nothing is lost: a worker that follows its deliveries ends the task.
        for _ in 0..2 * ATTEMPTS + 2 {
            match world.step(&claimant()) {
                Step::Park(time) => world.now = time,
                _ => _ = world.deliver(),
            }
        }
        prop_assert!(world.current().record.state.is_final());
    }

    #[test]
    fn damaged_records_are_refused_or_handled_without_a_panic(
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..4),
    ) {
        let mut world = World::new(&Wishes::default());
        let fence = world.deliver().unwrap();
        let damage = |bytes: &[u8]| {
            let mut bytes = bytes.to_vec();
            changes.iter().for_each(|(place, byte)| *place.get_mut(&mut bytes) = *byte);
            Entry { revision: 5, value: Some(bytes.into()) }
        };
        let damaged = StoredTask::decode(world.task.id(), &damage(&codec::encode(&world.task.record)));
        for task in [Some(world.task.clone()), damaged.ok().flatten()].into_iter().flatten() {
            if let Ok(Some(current)) = Current::of(&task, &damage(world.state.value.as_ref().unwrap())) {
                let step = lifecycle::on_delivery(&task, &current, &claimant(), START + LEASE);
                prop_assert!(current.damage.is_none() || matches!(step, Step::Settle(_)));
                let failed = Verdict::Failed(Cause::Error, String::new());
                _ = lifecycle::finish(&task, &current, fence, &failed, START, u16::MAX);
            }
        }
    }
}
