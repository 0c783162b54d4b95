//! The links between nodes, each through a proxy of its own.

use crate::{Port, Proxy};

const POOL_SIZE: usize = 3;
/// The pool, and the system account's own route.
pub(super) const ROUTES_PER_PEER: usize = POOL_SIZE + 1;

#[derive(Debug)]
pub(super) struct Routes {
    /// The dialling node, the listening node, and the proxy between them.
    links: Vec<(usize, usize, Proxy)>,
    ports: Vec<Port>,
    /// What every node advertises. Nothing listens there, so a route learned
    /// from gossip can't get around the proxies.
    nowhere: Port,
}

impl Routes {
    pub(super) async fn new(nodes: usize) -> Self {
        let ports: Vec<_> = (0..nodes).map(|_| Port::reserve()).collect();
        let mut links = Vec::new();
        for from in 0..nodes {
            for to in (0..nodes).filter(|&to| to != from) {
                let proxy = Proxy::start(ports[to].address().to_string()).await;
                links.push((from, to, proxy));
            }
        }
        Self { links, ports, nowhere: Port::reserve() }
    }

    pub(super) fn config(&self, node: usize) -> String {
        let outgoing = self.links.iter().filter(|(from, ..)| *from == node);
        let routes: Vec<_> = outgoing.map(|(.., proxy)| proxy.url()).collect();
        let (listen, nowhere) = (self.ports[node].address(), self.nowhere.address());
        format!(
            r#"cluster {{
                name: test
                listen: "{listen}"
                advertise: "{nowhere}"
                no_advertise: true
                pool_size: {POOL_SIZE}
                routes: {routes:?}
            }}"#
        )
    }

    pub(super) fn stall(&self, pairs: &[(usize, usize)]) {
        for (from, to, proxy) in &self.links {
            if pairs.contains(&(*from, *to)) || pairs.contains(&(*to, *from)) {
                proxy.stall();
            } else {
                proxy.heal();
            }
        }
    }

    /// Cuts the links of isolated nodes and heals the others.
    pub(super) fn partition(&self, isolated: impl Fn(usize) -> bool) {
        for (from, to, proxy) in &self.links {
            if isolated(*from) || isolated(*to) {
                proxy.cut();
            } else {
                proxy.heal();
            }
        }
    }
}
