//! Brings the troubles, and ends each again.

use std::collections::BTreeMap;

use fencepost_model::Fault;

use super::machine::{chance, one_of, within};
use super::oracle::{self, count, note};
use super::restore::Backup;
use super::weather::Trouble;
use super::world::{World, micros};
use super::{Millis, agent};

const HOUR: Millis = 3_600_000;

#[derive(Default)]
pub struct Nemesis {
    calm_at: Millis,
    agenda: BTreeMap<(Millis, u64), Action>,
    planned: u64,
}

enum Action {
    Trouble,
    /// No more crashes.
    Calm,
    Start(usize),
    /// The process notices that its link is down.
    Notice(u32),
    Reconnect(u32),
    Restore(Box<Backup>),
}

impl Nemesis {
    pub fn next(&self) -> Option<Millis> {
        self.agenda.keys().next().map(|(time, _)| *time)
    }

    fn plan(&mut self, time: Millis, action: Action) {
        self.planned += 1;
        self.agenda.insert((time, self.planned), action);
    }
}

/// Often shorter than a lease, and often longer.
fn span() -> Millis {
    within(1..=one_of(&[500, 4000, 12_000]))
}

impl World {
    pub fn begin_storm(&mut self, calm_at: Millis) {
        self.nemesis.calm_at = calm_at;
        oracle::with(|oracle| oracle.began = self.now);
        (0..self.seats.len()).for_each(|seat| self.nemesis.plan(self.now, Action::Start(seat)));
        self.nemesis.plan(self.now + within(0..=self.network.weather.lull), Action::Trouble);
        self.nemesis.plan(calm_at, Action::Calm);
    }

    pub fn make_trouble(&mut self) {
        while let Some(first) =
            self.nemesis.agenda.first_entry().filter(|it| it.key().0 <= self.now)
        {
            let action = first.remove();
            self.broker.advance(micros(self.now));
            self.act(action);
        }
    }

    fn act(&mut self, action: Action) {
        let (now, weather) = (self.now, &self.network.weather);
        match action {
            Action::Trouble if now >= self.nemesis.calm_at || weather.troubles.is_empty() => {}
            Action::Trouble => {
                self.nemesis.plan(now + within(1..=2 * weather.lull), Action::Trouble);
                let trouble = one_of(&weather.troubles);
                self.bring(trouble, within(0..=self.seats.len() as u64 - 1) as usize);
            }
            Action::Calm => self.seats.iter_mut().flatten().for_each(|it| it.fuse = None),
            Action::Start(seat) => {
                let is_skewed = weather.troubles.contains(&Trouble::WallClockJump);
                let mut process = self.start(agent::run(self.plan.clone(), seat));
                process.wall_skew = if is_skewed { wall_skew() } else { 0 };
                note(format_args!("p{} starts as agent {seat}", process.number));
                self.seats[seat] = Some(process);
            }
            Action::Notice(number) => _ = self.process(number).map(|it| it.connection.lose()),
            Action::Reconnect(number) => {
                let queued = self.network.link(number).queued.take().unwrap_or_default();
                let Some(process) = self.process(number) else { return };
                for command in process.connection.establish().into_iter().chain(queued) {
                    self.network.send(now, number, command);
                }
                note(format_args!("p{number} reconnects"));
            }
            Action::Restore(backup) => {
                // The manual says to stop the agents first, but some may be out of reach.
                (0..self.seats.len()).filter(|_| chance(0.7)).for_each(|seat| self.crash(seat));
                self.restore(&backup, true);
            }
        }
    }

    fn bring(&mut self, trouble: Trouble, seat: usize) {
        let (now, span) = (self.now, span());
        let Some(process) = &mut self.seats[seat] else { return };
        let number = process.number;
        note(format_args!("{trouble:?}, for p{number} and {span} ms where that applies"));
        match trouble {
            Trouble::Crash => self.crash(seat),
            Trouble::CrashAtWrite => process.fuse = Some(within(1..=12)),
            Trouble::Freeze | Trouble::Suspend => {
                count("freezes");
                process.freeze(now, span, trouble == Trouble::Suspend);
            }
            Trouble::WallClockJump => process.wall_skew = wall_skew(),
            Trouble::Disconnect if self.network.link(number).queued.is_some() => {}
            Trouble::Disconnect => {
                count("disconnections");
                self.network.link(number).queued = Some(Vec::new());
                self.broker.disconnect(number);
                self.nemesis.plan(now + within(0..=span.min(4000)), Action::Notice(number));
                self.nemesis.plan(now + span, Action::Reconnect(number));
            }
            Trouble::Election => {
                self.elect();
                let fault = one_of(&[Fault::NoLeader, Fault::NoResponders]);
                self.network.outage = (now + span.min(6000), fault);
            }
            Trouble::ExLeader => {
                self.elect();
                let (until, share) = (now + within(500..=5000), one_of(&[0.3, 0.7, 1.0]));
                self.network.link(number).ex_leader = (until, share, micros(now) - 1);
            }
            Trouble::Redelivery => self.broker.forget_acks(micros(now.saturating_sub(span))),
            Trouble::QueuesDeleted => self.broker.delete_consumers(),
            Trouble::Full => self.network.outage = (now + span, Fault::Full),
            Trouble::Move => self.restore(&self.back_up(), false),
            Trouble::Restore if now + span >= self.nemesis.calm_at => {}
            Trouble::Restore => {
                let backup = Box::new(self.back_up());
                self.nemesis.plan(now + span, Action::Restore(backup));
            }
        }
    }

    /// The new leader has another clock.
    fn elect(&mut self) {
        count("leader changes");
        let skew = self.network.weather.skew;
        self.broker.skew = (within(0..=2 * skew) as i64 - skew as i64) * 1000;
        self.broker.change_leader(chance(0.5));
    }

    pub fn crash(&mut self, seat: usize) {
        let Some(process) = self.seats[seat].take() else { return };
        count("crashes");
        note(format_args!("p{} crashes", process.number));
        self.broker.disconnect(process.number);
        self.nemesis.plan(self.now + within(1..=one_of(&[200, 5000])), Action::Start(seat));
    }
}

fn wall_skew() -> i64 {
    within(0..=48 * HOUR) as i64 - 24 * HOUR as i64
}
