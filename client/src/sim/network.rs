//! The messages on their way, and what becomes of each.

use std::collections::BTreeMap;

use fencepost_model::{Fault, Message, Micros};

use super::Millis;
use super::machine::{chance, one_of, within};
use super::oracle::count;
use super::weather::Weather;
use super::wire::Command;

/// Shorter than any retention here: a write that is older than that would make its task anew.
const DELAY_MAX: Millis = 8000;

pub enum Packet {
    ToBroker(u32, Command),
    ToProcess(u32, u64, Message),
}

#[derive(Default)]
pub struct Network {
    pub weather: Weather,
    /// Until when the cluster answers everyone with this fault.
    pub outage: (Millis, Fault),
    links: BTreeMap<u32, Link>,
    /// By arrival, and then in the order of sending.
    packets: BTreeMap<(Millis, u64), Packet>,
    sent: u64,
}

/// One process's way to the broker.
#[derive(Default)]
pub struct Link {
    /// While it is down: what the client will send once it is back.
    pub queued: Option<Vec<Command>>,
    /// Until when, and how often, it leads to a leader that was cut off at this time.
    pub ex_leader: (Millis, f64, Micros),
    /// The latest arrival in each direction, so that sound messages keep their order.
    latest: [Millis; 2],
}

fn delay() -> Millis {
    within(1..=one_of(&[50, 1200, DELAY_MAX]))
}

impl Network {
    pub fn link(&mut self, process: u32) -> &mut Link {
        self.links.entry(process).or_default()
    }

    pub fn send(&mut self, now: Millis, from: u32, command: Command) {
        if let Some(queued) = &mut self.link(from).queued {
            // What was in the socket is lost, and what was still in the client's queue is not.
            return queued.extend(chance(0.5).then_some(command));
        }
        let Command::Publish(message) = &command else {
            let arrival = self.in_order(now, from, 0);
            return self.put(arrival, Packet::ToBroker(from, command));
        };
        // NATS itself repeats nothing. Only a lease's values rely on that: their writer knows
        // when it has sent a copy.
        let copies = if message.subject.contains(".value.") { 1 } else { 2 };
        for arrival in self.arrivals(now, from, 0).into_iter().take(copies) {
            if message.subject.starts_with("$KV.") && chance(self.weather.echoed) {
                let unanswered = Command::Publish(Message { reply: None, ..message.clone() });
                self.put(arrival, Packet::ToBroker(from, unanswered));
            }
            self.put(arrival, Packet::ToBroker(from, command.clone()));
        }
    }

    pub fn send_back(&mut self, now: Millis, to: u32, subscription: u64, message: &Message) {
        for arrival in self.arrivals(now, to, 1) {
            self.put(arrival, Packet::ToProcess(to, subscription, message.clone()));
        }
    }

    fn arrivals(&mut self, now: Millis, process: u32, direction: usize) -> Vec<Millis> {
        let Weather { lost, late, repeated, .. } = self.weather;
        if chance(lost) {
            count("messages lost");
            return Vec::new();
        }
        let first =
            if chance(late) { now + delay() } else { self.in_order(now, process, direction) };
        [first].into_iter().chain(chance(repeated).then(|| first + delay())).collect()
    }

    fn in_order(&mut self, now: Millis, process: u32, direction: usize) -> Millis {
        let latest = &mut self.link(process).latest[direction];
        *latest = (now + within(0..=2)).max(*latest);
        *latest
    }

    fn put(&mut self, arrival: Millis, packet: Packet) {
        self.sent += 1;
        self.packets.insert((arrival, self.sent), packet);
    }

    /// What goes wrong with a request that reaches the cluster now.
    pub fn fault(&mut self, now: Millis, from: u32) -> Fault {
        let (until, share, cut_off_at) = self.link(from).ex_leader;
        if now < until && chance(share) {
            count("requests to an ex-leader");
            Fault::ExLeader(cut_off_at)
        } else if now < self.outage.0 {
            self.outage.1
        } else if chance(self.weather.in_flight) {
            Fault::InFlight
        } else {
            Fault::None
        }
    }

    pub fn next_arrival(&self) -> Option<Millis> {
        self.packets.keys().next().map(|(arrival, _)| *arrival)
    }

    pub fn arrived(&mut self, now: Millis) -> Option<Packet> {
        self.packets.first_entry().filter(|first| first.key().0 <= now).map(|first| first.remove())
    }
}
