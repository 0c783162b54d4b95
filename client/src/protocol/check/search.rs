//! Runs a model to its end, or to a counterexample.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::atomic::{AtomicUsize, Ordering};

use stateright::{Checker, HasDiscoveries, Model};

/// A model that can be searched, and that counts the states whose actions it was asked for.
pub trait Searched:
    Model<State: Clone + Debug + Hash + PartialEq + Send + Sync, Action: Clone + Debug + PartialEq>
    + Send
    + Sync
    + 'static
{
    fn expanded(&self) -> &AtomicUsize;
}

/// Asserts that every state was searched, and that every property holds.
pub fn exhaust<M: Searched>(size: impl Debug, model: M) {
    let search = model.checker().finish_when(HasDiscoveries::AnyFailures).spawn_bfs().join();
    // Read first, since replaying a discovery asks for actions again.
    let expanded = search.model().expanded().load(Ordering::Relaxed);
    let (states, steps) = (search.unique_state_count(), search.state_count());
    println!("{size:?}: {states} states, {steps} steps, depth {}", search.max_depth());
    search.assert_properties();
    assert_eq!(expanded, states, "the search stopped early");
}

/// Asserts that some run breaks this property.
pub fn refute<M: Searched>(model: M, property: &'static str) {
    let broken = HasDiscoveries::AnyOf([property].into());
    let search = model.checker().finish_when(broken).target_state_count(2_000_000);
    let run = search.spawn_bfs().join().assert_any_discovery(property).into_actions();
    println!("not {property:?}: {run:?}");
}

pub fn is_large() -> bool {
    std::env::var_os("FENCEPOST_TEST_LARGE_MODELS").is_some()
}

/// What the last step did that the state alone doesn't show.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Marks(u16);

impl Marks {
    pub fn set(&mut self, mark: impl Into<u8>, condition: bool) {
        self.0 |= u16::from(condition) << mark.into();
    }

    pub fn has(self, mark: impl Into<u8>) -> bool {
        self.0 & (1 << mark.into()) != 0
    }
}
