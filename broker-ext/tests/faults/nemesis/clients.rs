//! The faults of agents and sidecars.

use super::schedule::ClientFault;
use crate::history::Time;
use crate::http;
use crate::run::Run;
use crate::stage::{BROKERS, Machine, Node, Side, Stage};
use crate::wait::until;

use ClientFault::*;

const DRAINED: Node = Node::Sidecar(Side::Mortal);

impl<S: Stage> Run<'_, S> {
    pub(super) async fn harm_clients(&mut self, fault: ClientFault) {
        match fault {
            Kill(node) => self.stage.kill(&[node]).await,
            Drain => self.stage.stop(DRAINED).await,
            Skew => self.skew_clocks().await,
            Pause(node) => {
                self.stage.pause(node).await;
                if let Node::Sidecar(side) = node {
                    let page = http::get(self.addresses.sidecars[side as usize], "/healthz").await;
                    assert!(page.is_none(), "{node} answers while it is paused");
                }
            }
            CutOff(side) => {
                self.stage.cut(Machine::Clients(side), &BROKERS).await;
                let sidecar = self.addresses.sidecars[side as usize];
                let is_unready = async || !http::is_ok(sidecar, "/readyz").await;
                until("the sidecar to miss the brokers", is_unready).await;
            }
        }
    }

    /// The victim's own history must show the fault, from `since` until now.
    pub(super) fn confirm_silence(&mut self, fault: ClientFault, since: Time) {
        let history = self.histories.read();
        let life = |node: Node| history.life_of(&node.to_string()).expect("it has started");
        match fault {
            Kill(node) | Pause(node) if node.is_agent() => {
                assert!(life(node).last_entry < since, "{node} went on after {fault}");
            }
            CutOff(side) => {
                let life = life(Node::Rust(side));
                assert!(life.last_accepted < since, "{} reached a broker", life.agent);
            }
            _ => {}
        }
    }

    pub(super) async fn mend_clients(&mut self, fault: ClientFault) {
        match fault {
            Kill(node) => self.stage.start(&[node]).await,
            Drain => self.stage.start(&[DRAINED]).await,
            Pause(node) => self.stage.resume(node).await,
            CutOff(_) | Skew => {}
        }
    }
}
