//! A simulated process: a Tokio runtime of its own, which runs only when it is given a turn.
//!
//! So a crash runs no further instruction, a freeze stops every timer, and each has its own clocks.

use std::time::{Duration, SystemTime};

use fencepost_model::Message;
use tokio::runtime::{Builder, Runtime};
use tokio::time::{Instant, sleep_until};

use super::Millis;
use super::machine::set_wall_clock;
use super::wire::{Command, Connection};

const TICK: Duration = Duration::from_millis(1);
/// How late an idle process's timers may fire. After a message it gets its turns more often.
const LAG_MAX: Millis = 256;

pub struct Process {
    pub number: u32,
    pub connection: Connection,
    /// How many more writes it lives to send.
    pub fuse: Option<u64>,
    /// How far its wall clock is off.
    pub wall_skew: i64,
    runtime: Runtime,
    origin: Instant,
    /// When its monotonic clock would have begun, had it never stood still.
    started: Millis,
    /// How fast that clock runs.
    rate: f64,
    inbox: Vec<(u64, Message)>,
    last_turn: Millis,
    lag: Millis,
    thaws_at: Option<Millis>,
}

impl Process {
    pub fn start(
        number: u32,
        now: Millis,
        rate: f64,
        main: impl Future<Output = ()> + Send + 'static,
    ) -> Self {
        let mut builder = Builder::new_current_thread();
        builder.enable_time().start_paused(true);
        #[cfg(tokio_unstable)]
        builder
            .rng_seed(tokio::runtime::RngSeed::from_bytes(&super::machine::random::<[u8; 8]>()))
            .unhandled_panic(tokio::runtime::UnhandledPanic::ShutdownRuntime);
        let runtime = builder.build().expect("a runtime with no I/O");
        runtime.spawn(main);
        let origin = (runtime.enter(), Instant::now()).1;
        Self {
            number,
            connection: Connection::default(),
            fuse: None,
            wall_skew: 0,
            runtime,
            origin,
            started: now,
            rate,
            inbox: Vec::new(),
            last_turn: now,
            lag: 1,
            thaws_at: None,
        }
    }

    pub fn receive(&mut self, subscription: u64, message: Message) {
        self.inbox.push((subscription, message));
    }

    pub fn next_turn(&self) -> Millis {
        self.thaws_at.unwrap_or(self.last_turn + if self.inbox.is_empty() { self.lag } else { 1 })
    }

    /// With `suspended`, its monotonic clock stands still meanwhile, as on a machine that sleeps.
    pub fn freeze(&mut self, now: Millis, span: Millis, suspended: bool) {
        if self.thaws_at.is_none() {
            self.thaws_at = Some(now + span);
            self.started += if suspended { span } else { 0 };
        }
    }

    /// Lets it run up to `now`, and returns what it has sent.
    pub fn take_turn(&mut self, now: Millis, wall: SystemTime) -> Vec<Command> {
        let skew = Duration::from_millis(self.wall_skew.unsigned_abs());
        set_wall_clock(if self.wall_skew < 0 { wall - skew } else { wall + skew });
        self.connection.make_current();
        let elapsed = ((now - self.started) as f64 * self.rate) as u64;
        let just_before = self.origin + Duration::from_millis(elapsed.saturating_sub(1));
        let (inbox, thaws) = (std::mem::take(&mut self.inbox), self.thaws_at.take().is_some());
        let was_idle = inbox.is_empty();
        self.runtime.block_on(async {
            if thaws {
                tokio::time::advance(just_before.duration_since(Instant::now())).await;
            } else if !was_idle && Instant::now() < just_before {
                sleep_until(just_before).await;
            }
            inbox.into_iter().for_each(|(id, message)| self.connection.deliver(id, message));
            // A paused clock moves on only once every task is waiting.
            sleep_until(just_before.max(Instant::now()) + TICK).await;
        });
        self.last_turn = now;
        self.lag = if was_idle { (self.lag * 4).min(LAG_MAX) } else { 16 };
        self.connection.take_sent()
    }
}
