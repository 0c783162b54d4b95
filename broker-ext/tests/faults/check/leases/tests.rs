use std::ops::Range;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use super::*;
use crate::check::sketch::*;
use crate::history::{Reply, Time};

fn put(fence: u64, value: &str) -> Call {
    Call::Put { lease: "a".into(), fence, value: value.into() }
}

fn release(fence: u64) -> Call {
    Call::Release { lease: "a".into(), fence }
}

impl Sketch {
    fn acquired(self, span: Range<Time>, fence: u64) -> Self {
        self.ok(span, Call::Acquire { lease: "a".into() }, Reply::Fence(fence))
    }

    fn wrote(self, span: Range<Time>, fence: u64, value: &str) -> Self {
        self.ok(span, put(fence, value), Reply::Done)
    }

    fn read(self, span: Range<Time>, fence: u64, value: Option<&str>) -> Self {
        self.ok(span, Call::Get { lease: "a".into(), fence }, Reply::Value(value.map(String::from)))
    }

    fn released(self, span: Range<Time>, fence: u64) -> Self {
        self.ok(span, release(fence), Reply::Done)
    }

    fn verdict(self) -> Vec<Violation> {
        linearizable(&self.history)
    }
}

/// The first holder has written `x`.
fn held() -> Sketch {
    Sketch::new().acquired(0..10, 1).read(11..12, 1, None).wrote(20..30, 1, "x")
}

/// It has then let the lease run out, and a second holder has taken it.
fn taken_over() -> Sketch {
    held().acquired(3000..3010, 2)
}

#[test]
fn a_second_holder_needs_a_release_a_death_or_an_expiry() {
    passes(held().released(40..50, 1).acquired(5..45, 2).read(60..70, 2, Some("x")).verdict());
    passes(held().error(40..50, release(1), "Unavailable").acquired(60..70, 2).verdict());
    passes(taken_over().verdict());
    finds(held().acquired(60..70, 2).verdict(), "1 held the lease until");
    finds(held().acquired(31..35, 2).released(40..50, 1).verdict(), "1 held the lease until");
    let mut dead = held();
    dead.history.lives[0].last_entry = 30 * MS;
    passes(dead.acquired(60..70, 2).verdict());
}

#[test]
fn an_old_holders_call_must_not_succeed() {
    passes(taken_over().wrote(3005..3020, 1, "y").read(3030..3040, 2, Some("y")).verdict());
    passes(taken_over().error(3020..3030, put(1, "y"), "Stale").verdict());
    finds(taken_over().wrote(3020..3030, 1, "y").verdict(), "cannot have happened before");
    finds(taken_over().read(3020..3030, 1, Some("x")).verdict(), "cannot have happened before");
    finds(held().released(40..50, 1).wrote(60..70, 1, "y").verdict(), "cannot have happened");
    finds(held().wrote(40..50, 7, "y").verdict(), "the holder was 1");
}

#[test]
fn a_read_must_give_the_last_write() {
    finds(taken_over().read(3020..3030, 2, None).verdict(), "the value was Some(\"x\")");
    finds(taken_over().read(3020..3030, 2, Some("unwritten")).verdict(), "the value was");
    finds(held().wrote(40..50, 1, "y").read(60..70, 1, Some("x")).verdict(), "the value was");
}

#[test]
fn a_write_with_no_answer_lands_once_and_under_its_own_fence_or_never() {
    let doubtful = || taken_over().error(40..50, put(1, "y"), "Unavailable");
    passes(doubtful().read(3020..3030, 2, Some("x")).verdict());
    passes(doubtful().read(3020..3030, 2, Some("y")).verdict());
    passes(doubtful().read(60..70, 1, Some("x")).read(80..90, 1, Some("y")).verdict());
    let late = doubtful().read(3020..3030, 2, Some("x")).read(3040..3050, 2, Some("y"));
    finds(late.verdict(), "the value was");
    let on_top = doubtful().wrote(3020..3030, 2, "z").read(3040..3050, 2, Some("y"));
    finds(on_top.verdict(), "the value was");
    let refused = taken_over().error(3020..3030, put(1, "y"), "Stale");
    finds(refused.read(3040..3050, 2, Some("y")).verdict(), "cannot have happened before");
}

#[test]
fn fences_must_be_granted_in_order() {
    let falling = Sketch::new().acquired(0..10, 2).released(20..30, 2).acquired(40..50, 1);
    finds(falling.verdict(), "cannot have happened before");
    finds(held().acquired(3000..3010, 1).verdict(), "the fence was already 1");
}

#[test]
fn a_sure_holder_must_not_be_refused() {
    finds(held().error(40..50, put(1, "y"), "Stale").verdict(), "its fence still held");
    passes(held().released(40..50, 1).error(60..70, put(1, "y"), "Stale").verdict());
}

#[test]
fn the_one_order_fits_whenever_any_order_does() {
    let mut random = StdRng::seed_from_u64(1);
    let mut verdicts = [0; 2];
    for _ in 0..2000 {
        let history = random_history(&mut random);
        let effects = effects(&history, &Vec::from_iter(&history.ops));
        let fits = any_order_fits(Model::default(), &effects);
        assert_eq!(replay(&history, &order(effects)).is_ok(), fits, "{:#?}", history.ops);
        verdicts[usize::from(fits)] += 1;
    }
    assert!(verdicts.iter().all(|count| *count > 200), "{verdicts:?}");
}

fn any_order_fits<'a>(model: Model<'a>, left: &[Effect<'a>]) -> bool {
    left.is_empty()
        || (0..left.len()).any(|next| {
            let rest = [&left[..next], &left[next + 1..]].concat();
            model.apply(&left[next]).is_ok_and(|model| any_order_fits(model, &rest))
        })
}

/// Three holders that may overlap. Each read gives one of the last few values.
fn random_history(random: &mut StdRng) -> History {
    let (mut sketch, mut values) = (Sketch::new(), vec![None]);
    for fence in 1..=3 {
        let mut now = fence * 1500 + random.random_range(0..800);
        let mut span = |random: &mut StdRng| {
            let start = now + random.random_range(1..100);
            now = start + random.random_range(1..600);
            start..now
        };
        sketch = sketch.acquired(span(random), fence);
        for _ in 0..3 {
            let (span, value) = (span(random), values.len().to_string());
            let recent = values[values.len().saturating_sub(2)..].choose(random).unwrap().clone();
            sketch = match random.random_range(0..7) {
                0 => sketch.released(span, fence),
                1..=2 => sketch.read(span, fence, recent.as_deref()),
                kind => {
                    values.push(Some(value.clone()));
                    match kind {
                        3 => sketch.wrote(span, fence, &value),
                        _ => sketch.error(span, put(fence, &value), "Unavailable"),
                    }
                }
            };
        }
    }
    sketch.history
}
