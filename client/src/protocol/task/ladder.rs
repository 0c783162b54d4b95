//! Which queue a worker asks next, where tasks have priorities.
//!
//! A *line* is one level's queue in one partition. Lines are numbered by level, the highest first.
//! A worker goes down the levels with *probes*, which are answered at once, and starts again at
//! the top whenever a level may have more. A line that is empty gets a *watch*, a pull for one
//! delivery that stays open, and needs no probe while that lasts. No line has two pulls open.

use std::ops::Range;
use std::time::{Duration, Instant};

pub const LEVELS: usize = 3;
/// How long after its end a pull with no answer counts as lost.
const SLACK: Duration = Duration::from_secs(1);
/// The broker drops a client for whom 64 MiB are waiting. This many of the largest are half that.
pub const OWED_MAX: usize = 256;

/// A request for deliveries.
#[derive(Debug, PartialEq, Eq)]
pub struct Pull {
    pub line: usize,
    pub count: usize,
    /// Zero for a probe.
    pub expires: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Line {
    /// It may have deliveries.
    Unknown,
    /// It filled its last probe, or had a delivery sent back.
    Backlog,
    Probed {
        owed: usize,
        lost_at: Instant,
        refused: bool,
    },
    /// It has just been found empty.
    Empty,
    Watched {
        lost_at: Instant,
    },
    Broken,
}

impl Line {
    fn is_clear(&self) -> bool {
        matches!(self, Self::Empty | Self::Watched { .. } | Self::Broken)
    }
}

#[derive(Debug)]
pub struct Ladder {
    lines: Vec<Line>,
    partitions: usize,
    /// The level that was probed last, unless the slots have run out since.
    level: Option<usize>,
    /// Who is asked first, so that the partitions take turns at scarce slots.
    turn: usize,
}

impl Ladder {
    pub fn new(partitions: usize) -> Self {
        Self { lines: vec![Line::Unknown; LEVELS * partitions], partitions, level: None, turn: 0 }
    }

    fn of_level(&self, level: usize) -> Range<usize> {
        level * self.partitions..(level + 1) * self.partitions
    }

    /// The pulls to send for this many free slots. A new watch lasts for `watch`.
    pub fn pulls(&mut self, free: usize, watch: Duration, now: Instant) -> Vec<Pull> {
        let mut pulls = Vec::new();
        for (index, line) in self.lines.iter_mut().enumerate() {
            if *line == Line::Empty && free == 0 {
                *line = Line::Unknown;
            } else if *line == Line::Empty {
                *line = Line::Watched { lost_at: now + watch + SLACK };
                pulls.push(Pull { line: index, count: 1, expires: watch });
            }
        }
        if free == 0 {
            self.level = None;
        } else if !self.lines.iter().any(|line| matches!(line, Line::Probed { .. })) {
            let is_done =
                |level: &usize| !self.lines[..self.of_level(*level).end].contains(&Line::Backlog);
            let first = self.level.filter(is_done).map_or(0, |level| level + 1);
            let is_open =
                |level: &usize| !self.lines[self.of_level(*level)].iter().all(Line::is_clear);
            self.level = (first..LEVELS).chain(0..first).find(is_open);
            if let Some(level) = self.level {
                self.probe(level, free.min(OWED_MAX), now, &mut pulls);
            }
        }
        pulls
    }

    /// Lines with a backlog split the slots. Each unknown one is asked for its share besides.
    fn probe(&mut self, level: usize, free: usize, now: Instant, pulls: &mut Vec<Pull>) {
        let lines = self.of_level(level);
        let open = self.lines[lines.clone()].iter().filter(|line| !line.is_clear()).count();
        let (share, mut left) = (free.div_ceil(open.max(1)), free);
        for partition in (self.turn..self.partitions).chain(0..self.turn) {
            let line = lines.start + partition;
            let count = match self.lines[line] {
                Line::Unknown => share,
                Line::Backlog if left > 0 => {
                    let count = share.min(left);
                    (left, self.turn) = (left - count, (partition + 1) % self.partitions);
                    count
                }
                _ => continue,
            };
            self.lines[line] = Line::Probed { owed: count, lost_at: now + SLACK, refused: false };
            pulls.push(Pull { line, count, expires: Duration::ZERO });
        }
    }

    /// Records a delivery, and says whether it gets a slot. If not, it is to be sent back at once.
    pub fn admit(&mut self, line: usize, has_slot: bool) -> bool {
        let above = &self.lines[..line - line % self.partitions];
        let admitted = has_slot
            && (matches!(self.lines[line], Line::Probed { .. })
                || above.iter().all(Line::is_clear));
        self.lines[line] = match self.lines[line] {
            Line::Probed { owed: owed @ 2.., lost_at, refused } => {
                Line::Probed { owed: owed - 1, lost_at, refused: refused || !admitted }
            }
            Line::Broken => Line::Broken,
            Line::Watched { .. } if admitted => Line::Unknown,
            _ => Line::Backlog,
        };
        admitted
    }

    /// Records that the line's pull has ended unfilled.
    pub fn unfilled(&mut self, line: usize) {
        self.lines[line] = match self.lines[line] {
            Line::Probed { refused: true, .. } => Line::Backlog,
            Line::Probed { .. } | Line::Watched { .. } => Line::Empty,
            other => other,
        };
    }

    /// Writes off the line's pull and passes it over from now on. False if that is so already.
    pub fn suspend(&mut self, line: usize) -> bool {
        std::mem::replace(&mut self.lines[line], Line::Broken) != Line::Broken
    }

    pub fn resume(&mut self, line: usize) {
        self.lines[line] = Line::Unknown;
    }

    /// Whether every line has been found empty.
    pub fn is_dry(&self) -> bool {
        self.lines.iter().all(Line::is_clear)
    }

    /// The line whose pull will be the first to count as lost, and when.
    pub fn next_loss(&self) -> Option<(Instant, usize)> {
        let open = self.lines.iter().enumerate().filter_map(|(index, line)| match line {
            Line::Probed { lost_at, .. } | Line::Watched { lost_at } => Some((*lost_at, index)),
            _ => None,
        });
        open.min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The lines that are probed next.
    fn probed(ladder: &mut Ladder, free: usize) -> Vec<usize> {
        let pulls = ladder.pulls(free, SLACK, Instant::now());
        pulls.iter().filter(|pull| pull.expires.is_zero()).map(|pull| pull.line).collect()
    }

    fn run_dry(ladder: &mut Ladder, lines: &[usize]) {
        assert_eq!(probed(ladder, 1), lines);
        lines.iter().for_each(|line| ladder.unfilled(*line));
    }

    #[test]
    fn a_level_is_asked_only_once_every_partition_above_is_empty() {
        let mut ladder = Ladder::new(2);
        assert_eq!(probed(&mut ladder, 1), [0, 1]);
        ladder.unfilled(0);
        assert_eq!(probed(&mut ladder, 1), [0; 0]);
        assert!(ladder.admit(1, true));
        run_dry(&mut ladder, &[1]);
        run_dry(&mut ladder, &[2, 3]);
        run_dry(&mut ladder, &[4, 5]);
        assert!(ladder.is_dry());
    }

    #[test]
    fn a_watched_level_costs_no_probe_until_it_has_a_delivery() {
        let mut ladder = Ladder::new(1);
        run_dry(&mut ladder, &[0]);
        for _ in 0..3 {
            assert_eq!(probed(&mut ladder, 1), [1]);
            assert!(ladder.admit(1, true));
            assert_eq!(probed(&mut ladder, 0), [0; 0]);
        }
        assert!(!ladder.admit(0, false));
        assert_eq!(probed(&mut ladder, 1), [0]);
    }

    #[test]
    fn a_watch_does_not_take_the_slot_of_a_higher_level() {
        let mut ladder = Ladder::new(1);
        (0..LEVELS).for_each(|line| run_dry(&mut ladder, &[line]));
        assert_eq!(probed(&mut ladder, 1), [0; 0]);
        assert!(!ladder.admit(0, false));
        assert_eq!(probed(&mut ladder, 1), [0]);
        assert!(!ladder.admit(1, true));
    }

    #[test]
    fn a_trickle_above_leaves_free_slots_to_the_levels_below() {
        let mut ladder = Ladder::new(1);
        assert_eq!(probed(&mut ladder, 8), [0]);
        assert!(ladder.admit(0, true));
        ladder.unfilled(0);
        assert_eq!(probed(&mut ladder, 7), [1]);
        assert!(ladder.admit(0, true) && ladder.admit(1, true));
    }

    #[test]
    fn a_broken_line_holds_up_no_other() {
        let mut ladder = Ladder::new(1);
        assert_eq!(probed(&mut ladder, 1), [0]);
        assert_eq!(ladder.next_loss().map(|(_, line)| line), Some(0));
        assert!(ladder.suspend(0) && !ladder.suspend(0));
        assert_eq!(probed(&mut ladder, 1), [1]);
    }
}
