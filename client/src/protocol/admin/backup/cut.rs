//! Finds an instant for which a copy of every bucket is complete.
//!
//! A bucket keeps only a key's last write, so a reader that follows it meets *holes*: revisions that
//! were overwritten before it came. What overwrote a hole was already stored when the hole was met.
//! So if the reader then asks for the bucket's end, and reaches that end with no further hole, it has
//! the bucket exactly as it was then, and as it was after each later write up to the next hole.
//!
//! All the ends are asked for twice. Between the last of the first answers and the first of the
//! second ones lies an instant that every bucket's copy covers, and the writes' times tell which
//! came before it. Whatever the clocks say, each bucket is cut between its two answers.

use super::format::Cut;
use crate::protocol::time::Time;

/// The most writes that one try keeps the times of.
const WRITES_MAX: usize = 1 << 18;

/// A bucket's last revision, and its leader's time.
#[derive(Clone, Copy, Debug)]
pub struct End {
    pub revision: u64,
    pub at: Time,
}

#[derive(Clone, Default)]
struct Trail {
    reached: u64,
    /// Where it was when the try began.
    start: u64,
    /// The times of the writes that followed `start` with no hole.
    unbroken: Vec<Time>,
}

/// How far each bucket has been read.
pub struct Trails {
    trails: Vec<Trail>,
    room: usize,
}

impl Trails {
    pub fn new(buckets: usize) -> Self {
        Self { trails: vec![Trail::default(); buckets], room: 0 }
    }

    /// Notes the next write that was read, or with no time, that there is none up to `revision`.
    pub fn note(&mut self, bucket: usize, revision: u64, at: Option<Time>) {
        let trail = &mut self.trails[bucket];
        let follows = revision == trail.start + trail.unbroken.len() as u64 + 1;
        if let Some(at) = at.filter(|_| follows && self.room > 0) {
            trail.unbroken.push(at);
            self.room -= 1;
        }
        trail.reached = revision;
    }

    pub fn have_reached(&self, ends: &[End]) -> bool {
        self.trails.iter().zip(ends).all(|(trail, end)| trail.reached >= end.revision)
    }

    /// Begins a try. The ends must be asked for after this.
    pub fn begin(&mut self) {
        self.room = WRITES_MAX;
        for trail in &mut self.trails {
            (trail.start, trail.unbroken) = (trail.reached, Vec::new());
        }
    }

    /// `None` if a hole, or an answer from the past, has spoilt the try.
    pub fn cut(&self, first: &[End], second: &[End]) -> Option<Cut> {
        let at = first.iter().map(|end| end.at).max()?;
        let ends = self.trails.iter().zip(first).zip(second).map(|((trail, first), second)| {
            let least = first.revision.checked_sub(trail.start)? as usize;
            let most = second.revision.checked_sub(trail.start)? as usize;
            let between = trail.unbroken.get(least..most)?;
            Some(first.revision + between.iter().take_while(|time| **time <= at).count() as u64)
        });
        Some(Cut { at, ends: ends.collect::<Option<_>>()? })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Two buckets were read up to 10 and 20. Then these writes arrive, each at its revision's time.
    fn cut(writes: &[(usize, u64)], ends: [[(u64, u64); 2]; 2]) -> Option<Vec<u64>> {
        let mut trails = Trails::new(2);
        trails.note(0, 10, None);
        trails.note(1, 20, None);
        trails.begin();
        for &(bucket, revision) in writes {
            trails.note(bucket, revision, Some(Time(revision)));
        }
        let [first, second] =
            ends.map(|ends| ends.map(|(revision, at)| End { revision, at: Time(at) }));
        trails.cut(&first, &second).map(|cut| cut.ends)
    }

    #[test]
    fn a_cut_is_at_one_time_between_the_answers_and_never_over_a_hole() {
        let all = [(0, 11), (0, 12), (0, 13), (1, 21), (1, 22)];
        let ends = [[(11, 11), (21, 12)], [(13, 30), (22, 30)]];
        assert_eq!(cut(&all, ends), Some(vec![12, 21]));
        assert_eq!(cut(&[(0, 11), (0, 13), (1, 21), (1, 22)], ends), None);
        assert_eq!(cut(&[&all[..], &[(0, 15)]].concat(), ends), Some(vec![12, 21]));
        // A clock that is far ahead, and a leader that answers from the past.
        assert_eq!(cut(&all, [[(11, 11), (21, 99)], [(12, 12), (21, 99)]]), Some(vec![12, 21]));
        assert_eq!(cut(&all, [[(9, 11), (21, 12)], [(13, 30), (22, 30)]]), None);
    }
}
