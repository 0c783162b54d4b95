//! What must hold of a lease, and what the search must reach for that to mean anything.

use stateright::Property;

use super::model::{Leases, Role, Size, World};
use super::rules::Ask;
use crate::protocol::lease::LeaseRecord;

pub const FEW_HOLDERS: &str = "no more agents count on a permit than there are permits";
pub const FENCES_RISE: &str = "fences strictly rise";
pub const NO_OLD_FENCE: &str = "no write under an old fence counts";
const NO_DEAD_END: &str = "a newcomer can still get a permit";

#[derive(Clone, Copy)]
pub enum Mark {
    FenceFell,
    OldFenceCounted,
    TakenOver,
    HandedOver,
    Extended,
    PutStored,
    PutRefused,
}

impl From<Mark> for u8 {
    fn from(mark: Mark) -> Self {
        mark as Self
    }
}

fn lists(record: &LeaseRecord, fence: u64) -> bool {
    record.holders.iter().any(|grant| grant.fence == fence)
}

/// Judges the write that has just replaced `over`.
pub fn landed(world: &mut World, over: &LeaseRecord, ask: Ask) {
    let (next, marks) = (world.lease.latest, &mut world.marks);
    for grant in &next.holders {
        let same = over.granted(grant.token).filter(|old| old.fence == grant.fence);
        if let Some(old) = same {
            marks.set(Mark::Extended, old.expires_at < grant.expires_at);
            continue;
        }
        marks.set(Mark::FenceFell, grant.fence <= world.top_fence);
        world.top_fence = world.top_fence.max(grant.fence);
        let ousts = over.holders.iter().any(|old| !lists(&next, old.fence));
        marks.set(Mark::TakenOver, ousts && matches!(ask, Ask::Request(_)));
        marks.set(Mark::HandedOver, matches!(ask, Ask::Release(_)));
    }
    if let Ask::Renew(fence) | Ask::Release(fence) = ask {
        marks.set(Mark::OldFenceCounted, !lists(over, fence));
    }
}

/// Judges a write of the value, which has just landed.
pub fn put_landed(world: &mut World, fence: u64) {
    let is_old = fence != world.top_fence || !lists(&world.lease.latest, fence);
    world.marks.set(Mark::OldFenceCounted, is_old);
    world.marks.set(Mark::PutStored, true);
}

/// How many agents would act as holders now, each by its own clock.
fn acting(world: &World) -> usize {
    let agents = world.lease.agents.iter().enumerate();
    let acting = agents.filter(|(index, agent)| match agent.memory {
        Some((Role::Holder { fence, good_until }, _)) => {
            world.clock(*index).0 < good_until && world.broken != Some(fence)
        }
        _ => false,
    });
    acting.count()
}

pub fn all(size: Size) -> Vec<Property<Leases>> {
    type P = Property<Leases>;
    let mut all = vec![
        P::always(FEW_HOLDERS, |model, world| {
            acting(world).max(world.lease.latest.holders.len()) <= model.size.permits as usize
        }),
        P::always(FENCES_RISE, |_, world| !world.marks.has(Mark::FenceFell)),
        P::always(NO_OLD_FENCE, |_, world| !world.marks.has(Mark::OldFenceCounted)),
        P::always(NO_DEAD_END, |model, world| {
            model.rules.admits_a_newcomer(world.lease.latest, world.clock(0))
        }),
        P::sometimes("every permit is in use", |model, world| {
            acting(world) == model.size.permits as usize
        }),
        P::sometimes("a release hands it on", |_, world| world.marks.has(Mark::HandedOver)),
    ];
    if !size.instants.is_empty() {
        all.push(P::sometimes("it is taken over", |_, world| world.marks.has(Mark::TakenOver)));
        all.push(P::sometimes("it is extended", |_, world| world.marks.has(Mark::Extended)));
    }
    if size.permits == 1 {
        all.push(P::sometimes("a value is stored", |_, world| world.marks.has(Mark::PutStored)));
        all.push(P::sometimes("a value is refused", |_, world| world.marks.has(Mark::PutRefused)));
    }
    if size.breaks {
        all.push(P::sometimes("it is broken, and another agent holds it", |_, world| {
            world.broken.is_some_and(|fence| fence < world.top_fence) && acting(world) > 0
        }));
    }
    all
}
