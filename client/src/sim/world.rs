//! The event loop: moves the time, carries the messages, and gives each process its turns.

use std::time::{Duration, SystemTime};

use fencepost_model::{Broker, Micros};

use super::machine::{self, Protection, within};
use super::nemesis::Nemesis;
use super::network::{Network, Packet};
use super::oracle::{self, Oracle, Tally, note};
use super::plan::Plan;
use super::process::Process;
use super::weather::Weather;
use super::wire::Command;
use super::{Millis, agent};

/// The broker's time when a simulation begins.
const EPOCH: Micros = 1_800_000_000_000_000;
/// How long everything has to end once the faults have stopped. The longest deadlines are far later.
const RECOVERY: Millis = 600_000;

pub fn micros(now: Millis) -> Micros {
    EPOCH + now * 1000
}

pub struct World {
    pub now: Millis,
    pub plan: Plan,
    pub broker: Broker,
    pub network: Network,
    /// One place for each of the plan's agents. It is empty between a crash and the restart.
    pub seats: Vec<Option<Process>>,
    pub nemesis: Nemesis,
    /// How many processes have been started, which is also the number of the last.
    pub started: u32,
}

/// Runs one seed, and returns what happened in it or the first violation.
pub fn simulate(seed: u64, lacking: Option<Protection>, traced: bool) -> Result<Tally, String> {
    machine::reset(seed, lacking);
    let (plan, weather) = (Plan::draw(), Weather::draw());
    oracle::reset(Oracle::new(&plan, &weather, traced));
    note(format_args!("{weather:?}\n{plan:#?}"));
    let (broker, seats) = (Broker::new(EPOCH), plan.agents.iter().map(|_| None).collect());
    let (network, nemesis) = Default::default();
    let mut world = World { now: 0, plan, broker, network, seats, nemesis, started: 0 };

    world.seats[0] = Some(world.start(agent::found(world.plan.clone())));
    world
        .run_until(RECOVERY, |oracle| (!oracle.is_founded).then(|| "init has not ended".into()))?;
    world.seats[0] = None;
    world.broker.disconnect(world.started);

    let calm_at = world.now + world.plan.storm;
    world.network.weather = weather;
    world.begin_storm(calm_at);
    world.run_until(calm_at + 1, |oracle| (oracle.now < calm_at).then(String::new))?;
    note(format_args!("the faults stop"));
    world.network.weather = Weather::default();
    world.run_until(calm_at + RECOVERY, Oracle::unfinished)?;
    drop(world);
    oracle::with(Oracle::conclude)
}

impl World {
    pub fn start(&mut self, main: impl Future<Output = ()> + Send + 'static) -> Process {
        self.started += 1;
        let rate = 1.0 + (within(0..=1000) as f64 - 500.0) / 1e6;
        let process = Process::start(self.started, self.now, rate, main);
        process.connection.establish();
        process
    }

    pub fn process(&mut self, number: u32) -> Option<&mut Process> {
        self.seats.iter_mut().flatten().find(|process| process.number == number)
    }

    /// Runs until `lacking` has nothing more to say. At `limit`, what it says is a violation.
    fn run_until(
        &mut self,
        limit: Millis,
        lacking: impl Fn(&Oracle) -> Option<String>,
    ) -> Result<(), String> {
        let mut look_at = self.now;
        loop {
            self.tick(limit);
            if let Some(violation) = oracle::with(|oracle| oracle.violation.take()) {
                return Err(violation);
            }
            if self.now >= look_at.min(limit) {
                look_at = self.now + 200;
                match oracle::with(|oracle| lacking(oracle)) {
                    None => return Ok(()),
                    Some(what) if self.now >= limit => return Err(format!("liveness: {what}")),
                    Some(_) => {}
                }
            }
        }
    }

    fn tick(&mut self, limit: Millis) {
        let turns = self.seats.iter().flatten().map(Process::next_turn);
        let timer = self.broker.next_timer().map(|time| time.saturating_sub(EPOCH).div_ceil(1000));
        let others = [timer, self.network.next_arrival(), self.nemesis.next()];
        let next = turns.chain(others.into_iter().flatten()).fold(limit, Millis::min);
        self.now = next.max(self.now + 1);
        let now = self.now;
        oracle::with(|oracle| oracle.now = now);

        self.make_trouble();
        if timer.is_some_and(|time| time <= now) || self.network.next_arrival() <= Some(now) {
            self.broker.advance(micros(now));
            self.hear_broker();
        }
        while let Some(packet) = self.network.arrived(now) {
            self.take(packet);
        }
        for seat in 0..self.seats.len() {
            self.give_turn(seat);
        }
    }

    fn take(&mut self, packet: Packet) {
        match packet {
            Packet::ToBroker(from, Command::Publish(message)) => {
                let fault = self.network.fault(self.now, from);
                oracle::with(|oracle| oracle.request(from, &message, fault));
                self.broker.publish(from, message, fault);
                self.hear_broker();
            }
            Packet::ToBroker(from, Command::Subscribe { id, filter, group }) => {
                if self.process(from).is_some() {
                    self.broker.subscribe(from, id, filter, group);
                }
            }
            Packet::ToBroker(from, Command::Unsubscribe(id)) => self.broker.unsubscribe(from, id),
            Packet::ToProcess(to, id, message) => {
                let is_up = self.network.link(to).queued.is_none();
                if let Some(process) = self.process(to).filter(|_| is_up) {
                    process.receive(id, message);
                }
            }
        }
    }

    fn hear_broker(&mut self) {
        for event in self.broker.take_events() {
            oracle::with(|oracle| oracle.observe(&event));
        }
        for (to, subscription, message) in self.broker.take_messages() {
            self.network.send_back(self.now, to, subscription, &message);
        }
    }

    fn give_turn(&mut self, seat: usize) {
        let now = self.now;
        let Some(process) = self.seats[seat].as_mut().filter(|it| it.next_turn() <= now) else {
            return;
        };
        oracle::with(|oracle| oracle.running = process.number);
        let wall = SystemTime::UNIX_EPOCH + Duration::from_micros(micros(now));
        for command in process.take_turn(now, wall) {
            let writes = matches!(&command, Command::Publish(it) if it.subject.starts_with("$KV."));
            self.network.send(now, process.number, command);
            if let Some(left) = process.fuse.as_mut().filter(|_| writes) {
                *left -= 1;
                if *left == 0 {
                    return self.crash(seat);
                }
            }
        }
    }
}
