//! The Rust agent. It submits, works, and contends for leases, all at once, until it is killed.
//! `agent.py` does the same through a sidecar.

mod contend;
mod submit;
mod work;
mod workload;

use std::ops::Range;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, SystemTime};

use fencepost_client::Client;
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use tokio::time::sleep;

pub use workload::{Answer, Job, KEY, Kind, LEASES, Orders, SHORT_DEADLINE, TTL};

use crate::history::{Note, Time, Writer, now, wall_ms};
use crate::wait::until;

pub const PYTHON: &str = include_str!("agent.py");
/// After a call that failed, and between readings of the wall clock.
const PAUSE: Duration = Duration::from_millis(250);

struct Agent {
    orders: Orders,
    client: Client,
    history: Writer,
    born: Time,
    names: AtomicU64,
    random: Mutex<StdRng>,
    draining: AtomicBool,
}

pub async fn play(orders: Orders) {
    // A panic in a spawned task must end the agent too, so that the run notices it.
    std::panic::set_hook(Box::new(|panic| {
        eprintln!("{panic}");
        std::process::exit(101);
    }));
    let client = until("a connection", async || Client::from_env().await.ok()).await;
    let agent = Arc::new(Agent {
        client,
        history: Writer::create(&orders.histories, &orders.name),
        born: now(),
        names: AtomicU64::new(0),
        random: Mutex::new(StdRng::seed_from_u64(orders.seed)),
        draining: AtomicBool::new(false),
        orders,
    });
    let load = async {
        tokio::join!(agent.submit_own(), agent.submit_shared(), agent.contend());
        agent.history.note(Note::Drained);
    };
    tokio::join!(agent.look_around(), agent.serve(), agent.claim(), load);
}

impl Agent {
    async fn look_around(&self) {
        loop {
            self.history.note(Note::Clock(wall_ms(SystemTime::now())));
            self.draining.store(self.orders.drain.exists(), Ordering::Relaxed);
            sleep(PAUSE).await;
        }
    }

    fn is_draining(&self) -> bool {
        self.draining.load(Ordering::Relaxed)
    }

    /// No other call, in any life of any agent, gets the same.
    fn unique_name(&self) -> String {
        let count = self.names.fetch_add(1, Ordering::Relaxed);
        format!("{}/{}/{count}", self.orders.name, self.born / 1_000_000)
    }

    fn draw(&self, range: Range<u32>) -> u32 {
        self.random.lock().unwrap().random_range(range)
    }

    fn chance(&self, percent: u32) -> bool {
        self.draw(0..100) < percent
    }

    async fn linger(&self, millis: Range<u32>) {
        sleep(Duration::from_millis(self.draw(millis).into())).await;
    }
}
