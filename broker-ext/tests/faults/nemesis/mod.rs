//! Inflicts faults, sees that each has really taken effect, and undoes them.

mod brokers;
mod clients;
mod clocks;
pub mod schedule;

use std::time::Duration;

use tokio::time::{Instant, sleep_until};

pub use clocks::Clocks;
use schedule::Round;

use crate::history::now;
use crate::run::Run;
use crate::stage::Stage;

/// Long enough for a client's leases to run out, and for others to take them over.
const CLIENT_FAULT: Duration = Duration::from_millis(4500);
/// How long a broker's fault goes on after it has shown, so that the others work on meanwhile.
const AFTERMATH: Duration = Duration::from_millis(1500);

/// How long it took from the end of a round's faults.
pub struct Recovery {
    /// Until all were linked and healthy
    pub brokers: Duration,
    /// Until, besides, every agent had begun a task and seen one end
    pub agents: Duration,
}

impl<S: Stage> Run<'_, S> {
    /// Returns once the brokers are whole, and every agent works again.
    pub async fn suffer(&mut self, round: &Round) -> Recovery {
        let victim = self.pick_victim(round).await;
        for &fault in &round.clients {
            self.harm_clients(fault).await;
        }
        let (harmed, mut end) = (now(), Instant::now());
        if !round.clients.is_empty() {
            end += CLIENT_FAULT;
        }
        if let Some(fault) = round.broker {
            self.harm_brokers(fault, victim).await;
            end = end.max(Instant::now() + AFTERMATH);
        }
        sleep_until(end).await;
        for &fault in &round.clients {
            self.confirm_silence(fault, harmed);
        }

        self.stage.heal().await;
        if let Some(fault) = round.broker {
            self.mend_brokers(fault, victim).await;
        }
        for &fault in &round.clients {
            self.mend_clients(fault).await;
        }
        let mended = now();
        self.brokers.settle().await;
        let settled = now();
        self.await_progress(mended).await;
        let [brokers, agents] = [settled, now()].map(|at| Duration::from_nanos(at - mended));
        Recovery { brokers, agents }
    }
}
