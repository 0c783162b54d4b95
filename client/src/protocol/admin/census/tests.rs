use proptest::prelude::*;

use super::*;
use crate::protocol::admin::search::{self, Search};
use crate::protocol::admin::status::{self, SubjectStatus};
use crate::protocol::testing::seeded;

const NOW: Time = Time(1_800_000_000_000_000);
const ROOMY: Room = Room { tasks: 1000, succeeded: 1000, grain: Duration::from_secs(1) };

fn id(n: u8) -> TaskId {
    TaskId::of_hash("job", &[n; 32])
}

fn census(room: Room, writes: &[(&str, u8, String)]) -> Census {
    let mut census = Census::new(room, NOW);
    for (revision, (kind, n, header)) in (1..).zip(writes) {
        let (key, at) = (format!("{kind}.{}", id(*n)), Time(NOW.0 + revision));
        census.note(&Sighting::of(&key, Some(header), revision, at).unwrap());
    }
    census
}

fn job(census: &Census) -> SubjectStatus {
    status::count(&[census], &[], NOW + Duration::from_secs(30)).pop().unwrap_or_default()
}

#[test]
fn a_state_counts_only_for_its_own_generation_in_either_order() {
    let later = NOW.0 + 3_600_000_000;
    let writes = [
        ("task", 1, "a 1 0".to_owned()),
        ("state", 1, "failed a 1".to_owned()),
        ("task", 1, "a 2 0".to_owned()),
        ("state", 2, "waiting b 1 5 handoff".to_owned()),
        ("task", 2, "b 1 0".to_owned()),
        ("state", 3, "succeeded old 1".to_owned()),
        ("task", 3, format!("c 1 0 from={later}")),
        ("task", 4, "d 1 0".to_owned()),
        ("state", 4, format!("running d 1 until={}", NOW.0)),
        ("task", 5, "nonsense".to_owned()),
    ];
    let job = job(&census(ROOMY, &writes));
    let counts = [job.backlog, job.delayed, job.waiting, job.running, job.stalled, job.failed];
    assert_eq!(counts, [1, 1, 1, 1, 1, 0]);
    assert_eq!(job.oldest_wait_seconds.map(f64::round), Some(30.0));
}

#[test]
fn a_full_census_says_so_until_what_it_missed_is_gone() {
    let writes: Vec<_> = (0..5).map(|n| ("task", n, "a 1 0".to_owned())).collect();
    let mut census = census(Room { tasks: 3, ..ROOMY }, &writes);
    assert_eq!((job(&census).backlog, census.is_truncated()), (3, true));
    census.sweep(3, NOW);
    assert_eq!((job(&census).backlog, census.is_truncated()), (1, true));
    census.sweep(6, NOW);
    assert_eq!((census.subjects().count(), census.rows, census.is_truncated()), (0, 0, false));
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn folding_changes_no_count_and_pages_miss_no_task(ends in prop::collection::vec(0..4_usize, 0..60), kept in 0..8_usize, oldest: bool) {
        let mut writes = Vec::new();
        for (n, end) in (0..).zip(&ends) {
            writes.push(("task", n, "a 1 0".to_owned()));
            let state = ["succeeded", "failed", "running"].get(*end);
            writes.extend(state.map(|state| ("state", n, format!("{state} a 1"))));
        }
        let (whole, mut folded) = (census(ROOMY, &writes), census(Room { succeeded: kept, ..ROOMY }, &writes));
        let wanted = [0, 1, 2, 3].map(|end| ends.iter().filter(|it| **it == end).count() as u64);
        let counted = job(&whole);
        prop_assert_eq!([counted.succeeded, counted.failed, counted.running, counted.backlog], wanted);
        prop_assert_eq!(job(&folded), counted);
        folded.sweep(u64::MAX, NOW);
        prop_assert_eq!(folded.subjects().count(), 0);

        let (mut found, mut query) = (Vec::new(), Some(Search::new().limit(7)));
        query = query.map(|query| if oldest { query.oldest_first() } else { query });
        while let Some(asked) = query {
            let page = search::find(&[&whole], &asked, |_| true).unwrap();
            found.extend(page.tasks.into_iter().map(|task| task.id));
            query = page.next.map(|next| asked.after(next));
        }
        if oldest {
            found.reverse();
        }
        prop_assert_eq!(found, (0..ends.len() as u8).rev().map(id).collect::<Vec<_>>());
    }
}
