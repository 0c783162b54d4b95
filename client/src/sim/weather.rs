//! Which faults a seed has, and how often.
//!
//! Each seed turns on only some of them, since a fault that is always there can hide another.

use super::Millis;
use super::machine::{chance, one_of, within};

/// Something that befalls a process or the cluster at one moment.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    Crash,
    /// A crash just after one of the next few writes.
    CrashAtWrite,
    Freeze,
    /// A freeze in which the monotonic clock stands still too.
    Suspend,
    Disconnect,
    WallClockJump,
    /// The buckets have no leader for a while.
    Election,
    /// A leader that has been replaced still answers some of a process's requests.
    ExLeader,
    /// The consumers forget their timers and their latest acks.
    Redelivery,
    QueuesDeleted,
    Full,
    /// The namespace is backed up and restored, with no write between the two.
    Move,
    /// An older backup is restored.
    Restore,
}

const TROUBLES: [(Trouble, f64); 13] = [
    (Trouble::Crash, 0.5),
    (Trouble::CrashAtWrite, 0.6),
    (Trouble::Freeze, 0.6),
    (Trouble::Suspend, 0.2),
    (Trouble::Disconnect, 0.5),
    (Trouble::WallClockJump, 0.3),
    (Trouble::Election, 0.4),
    (Trouble::ExLeader, 0.5),
    (Trouble::Redelivery, 0.4),
    (Trouble::QueuesDeleted, 0.15),
    (Trouble::Full, 0.15),
    (Trouble::Move, 0.05),
    (Trouble::Restore, 0.08),
];

/// The rates are for each message.
#[derive(Clone, Debug, Default)]
pub struct Weather {
    /// No fault costs any time, so no lease may be lost, and no attempt wasted.
    pub is_mild: bool,
    pub lost: f64,
    /// It comes up to seconds late, after later ones.
    pub late: f64,
    /// A copy comes up to seconds later.
    pub repeated: f64,
    /// It arrives twice, and only the second copy is answered.
    pub echoed: f64,
    /// It is refused as if another write were in flight.
    pub in_flight: f64,
    pub troubles: Vec<Trouble>,
    /// The mean time between troubles.
    pub lull: Millis,
    /// How far each broker's clock may be off, either way.
    pub skew: Millis,
}

impl Weather {
    pub fn draw() -> Self {
        let rate = |choices: &[f64]| if chance(0.5) { one_of(choices) } else { 0.0 };
        let (echoed, in_flight) = (rate(&[0.05, 0.3]), rate(&[0.05, 0.3]));
        let mild = Self { echoed, in_flight, lull: 2000, ..Self::default() };
        if chance(0.1) {
            return Self { is_mild: true, troubles: vec![Trouble::Redelivery], ..mild };
        }
        let troubles = TROUBLES.iter().filter(|(_, share)| chance(*share));
        Self {
            lost: rate(&[0.005, 0.03, 0.15]),
            late: rate(&[0.005, 0.03, 0.15]),
            repeated: rate(&[0.02, 0.2]),
            troubles: troubles.map(|(trouble, _)| *trouble).collect(),
            lull: within(200..=2500),
            skew: one_of(&[0, 0, 500, 500, 5000]),
            ..mild
        }
    }
}
