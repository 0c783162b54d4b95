//! Wrong wall clocks, through libfaketime, which reads each client's offset from a file.

use std::collections::HashMap;
use std::fs;
use std::time::SystemTime;

use crate::history::{now, wall_ms};
use crate::http;
use crate::run::Run;
use crate::stage::{Kit, Node, Stage};
use crate::wait::until;

const HOUR: i64 = 3600;
/// How far a reading may be from the offset, for its rounding and its age.
const TOLERANCE: i64 = 30;

/// How many seconds each client's wall clock is ahead.
pub struct Clocks {
    offsets: HashMap<Node, i64>,
    jumps: i64,
}

impl Clocks {
    /// Every client starts hours behind, each by another amount.
    pub fn behind(kit: &Kit) -> Self {
        let mut clocks = Self { offsets: HashMap::new(), jumps: 0 };
        if kit.faketime.is_some() {
            for (node, hours) in kit.clients().into_iter().zip(2..) {
                clocks.set(kit, node, -hours * HOUR);
            }
        }
        clocks
    }

    fn set(&mut self, kit: &Kit, node: Node, offset: i64) {
        // A reader must never find the file half written.
        let draft = kit.folder.join("clock");
        fs::write(&draft, format!("{offset:+}\n")).unwrap();
        fs::rename(draft, kit.clock(node)).unwrap();
        self.offsets.insert(node, offset);
    }
}

impl<S: Stage> Run<'_, S> {
    /// A sidecar shows its clock only in its `Date` header, which never goes back while it lives. So
    /// each jump ahead goes further than the last, and only agents can confirm a jump back.
    pub(super) async fn skew_clocks(&mut self) {
        self.clocks.jumps += 1;
        let (kit, jumps) = (self.kit, self.clocks.jumps);
        for (node, hours) in kit.clients().into_iter().zip(2 + jumps..) {
            self.clocks.set(kit, node, hours * HOUR);
        }
        self.confirm_clocks(&kit.clients()).await;
        // One of each pair stays ahead, and they take turns.
        for (node, hours) in kit.clients().into_iter().zip(2 + jumps..) {
            if hours % 2 == 0 {
                self.clocks.set(kit, node, -hours * HOUR);
            }
        }
        self.confirm_clocks(&kit.agents()).await;
    }

    /// Waits until each of these reports a time that is off by its offset.
    pub async fn confirm_clocks(&mut self, nodes: &[Node]) {
        for &node in nodes {
            let wanted = self.clocks.offsets.get(&node).copied().unwrap_or(0);
            let is_off = async || {
                self.read_offset(node).await.is_some_and(|seen| (seen - wanted).abs() < TOLERANCE)
            };
            until(&format!("the clock of {node} to be off by {wanted} s"), is_off).await;
        }
    }

    async fn read_offset(&mut self, node: Node) -> Option<i64> {
        let (at, theirs) = match node {
            Node::Sidecar(side) => {
                let page = http::get(self.addresses.sidecars[side as usize], "/healthz").await?;
                (now(), wall_ms(page.date?))
            }
            _ => self.histories.read().life_of(&node.to_string())?.clock?,
        };
        let age_ms = (now() as i64 - at as i64) / 1_000_000;
        Some((theirs + age_ms - wall_ms(SystemTime::now())) / 1000)
    }
}
