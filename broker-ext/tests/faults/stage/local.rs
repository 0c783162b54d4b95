//! Each process on this machine, with a proxy on every link to a broker.

use std::collections::HashMap;
use std::env;
use std::fs::{self, File};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use fencepost_testkit::containers::Python;
use fencepost_testkit::{Cluster, Port, Process, Proxy};
use futures::future::{OptionFuture, join_all};

use super::kit::{Launch, Wiring};
use super::{Addresses, BROKERS, Kit, Machine, Node, SIDES, Side, Stage};

pub struct Local<'a> {
    kit: &'a Kit,
    clients: HashMap<Node, Client>,
    python: Option<Python>,
    /// By side, and then by broker.
    links: Vec<Vec<Proxy>>,
    sidecars: [Port; 2],
    cluster: Cluster,
    cut_routes: Vec<(usize, usize)>,
}

struct Client(Process);

impl Drop for Client {
    /// libfaketime leaves these behind in a process that is killed.
    fn drop(&mut self) {
        for name in ["faketime_shm", "sem.faketime_sem"] {
            _ = fs::remove_file(format!("/dev/shm/{name}_{}", self.0.pid()));
        }
    }
}

impl<'a> Local<'a> {
    pub async fn set_up(kit: &'a Kit) -> Self {
        let cache = Kit::cache();
        let python = OptionFuture::from(kit.has_python.then(|| Python::find(&cache))).await;
        let configs = BROKERS.map(|index| kit.broker_config(index));
        let cluster = Cluster::three_unlike(configs.each_ref().map(String::as_str)).await;
        let links = SIDES.map(|_| join_all(cluster.urls().into_iter().map(Proxy::start)));
        let (links, sidecars) = (join_all(links).await, SIDES.map(|_| Port::reserve()));
        let (clients, cut_routes) = Default::default();
        Self { kit, clients, python, links, sidecars, cluster, cut_routes }
    }

    fn spawn(&self, node: Node, side: Side) -> Client {
        let wiring = Wiring {
            broker_urls: self.links[side as usize].iter().map(|link| link.url().into()).collect(),
            sidecars: self.addresses().sidecars,
            faketime: self.kit.faketime.clone(),
        };
        let Launch { args, mut env } = self.kit.launch(node, &wiring);
        let program = match (node, &self.python) {
            (Node::Python(_), Some(python)) => {
                let path = env::join_paths(&python.path).unwrap().into_string().unwrap();
                env.extend([("PYTHONPATH", path), ("PYTHONDONTWRITEBYTECODE", "1".into())]);
                python.program.clone()
            }
            (Node::Sidecar(_), _) => env!("CARGO_BIN_EXE_fencepost").into(),
            _ => env::current_exe().unwrap(),
        };
        let log = File::options().append(true).create(true).open(self.kit.log(node)).unwrap();
        let mut command = Command::new(program);
        // A developer's own settings must not lead a client to another broker or namespace.
        command.env_clear().envs(env::vars_os().filter(|(name, _)| name == "LD_LIBRARY_PATH"));
        Client(Process::spawn(command.args(args).envs(env).stdin(Stdio::null()).stderr(log)))
    }

    fn client(&mut self, node: Node) -> &mut Process {
        &mut self.clients.get_mut(&node).expect("it has been started").0
    }
}

impl Stage for Local<'_> {
    fn addresses(&self) -> Addresses {
        Addresses {
            brokers: BROKERS.map(|index| self.cluster.url(index).to_owned()),
            monitors: BROKERS.map(|index| self.cluster.monitor_address(index)),
            sidecars: self.sidecars.each_ref().map(Port::address),
        }
    }

    async fn start(&mut self, nodes: &[Node]) {
        for &node in nodes {
            match node.machine() {
                Machine::Broker(index) => self.cluster.restart(index).await,
                Machine::Clients(side) => _ = self.clients.insert(node, self.spawn(node, side)),
            }
        }
    }

    async fn kill(&mut self, nodes: &[Node]) {
        for &node in nodes {
            match node {
                Node::Broker(index) => self.cluster.kill(index).await,
                _ => assert_eq!(self.client(node).kill().await.signal(), Some(9), "{node}"),
            }
        }
    }

    async fn stop(&mut self, node: Node) {
        match node {
            Node::Broker(index) => self.cluster.stop(index).await,
            _ => _ = self.client(node).terminate().await,
        }
    }

    async fn pause(&mut self, node: Node) {
        match node {
            Node::Broker(index) => self.cluster.freeze(index).await,
            _ => self.client(node).freeze().await,
        }
    }

    async fn resume(&mut self, node: Node) {
        match node {
            Node::Broker(index) => self.cluster.thaw(index).await,
            _ => self.client(node).thaw().await,
        }
    }

    async fn cut(&mut self, machine: Machine, brokers: &[usize]) {
        for &broker in brokers {
            match machine {
                Machine::Broker(index) => self.cut_routes.push((index, broker)),
                Machine::Clients(side) => self.links[side as usize][broker].stall(),
            }
        }
        self.cluster.stall_routes(&self.cut_routes);
    }

    async fn heal(&mut self) {
        self.cut_routes.clear();
        self.cluster.stall_routes(&[]);
        self.links.iter().flatten().for_each(Proxy::heal);
    }

    async fn fill_disk(&mut self, _: usize) {
        unreachable!("a local broker shares its disk with the whole machine")
    }

    async fn free_disk(&mut self, _: usize) {
        unreachable!("no local disk is ever filled")
    }

    async fn pid(&mut self, client: Node) -> Option<u32> {
        let process = self.client(client);
        process.status().is_none().then(|| process.pid())
    }

    async fn clear(self) {
        drop(self);
    }
}
