//! Each process in a container of its own, through testcontainers.
//!
//! A machine is one more container, as in a pod. It only sleeps, and so keeps an address, its routes
//! and a disk while the processes that share them come and go.

use std::collections::HashMap;
use std::fs;
use std::net::{IpAddr, SocketAddr};

use fencepost::local::Search;
use fencepost_testkit::containers::{Image, Scope};
use futures::future::join_all;
use testcontainers::core::{ExecCommand, Mount};
use testcontainers::runners::AsyncRunner;
use testcontainers::{ContainerAsync, ContainerRequest, GenericImage, ImageExt};

use super::kit::{Launch, Wiring};
use super::{Addresses, BROKERS, Kit, Machine, Node, SIDES, Stage};
use crate::wait::{PATIENCE, until};

const CLIENT_PORT: u16 = 4222;
const ROUTE_PORT: u16 = 6222;
const MONITOR_PORT: u16 = 8222;
const SIDECAR_PORT: u16 = 7411;
const FAKETIME: &str = "/usr/lib/libfaketime.so";
const DISK_BYTES: usize = 128 << 20;
const DISK_BYTES_PER_TASK: usize = 4 << 10;
const KILLED: i64 = 128 + 9;

type Container = ContainerAsync<GenericImage>;

/// The fields are dropped in this order.
pub struct Containers<'a> {
    kit: &'a Kit,
    processes: HashMap<Node, Container>,
    machines: HashMap<Machine, (Container, IpAddr)>,
    /// The machines that have a route to nowhere.
    cut: Vec<Machine>,
    scope: Scope,
    image: Image,
}

impl<'a> Containers<'a> {
    pub async fn set_up(kit: &'a Kit) -> Self {
        let (processes, machines, cut) = Default::default();
        let (scope, image) = (Scope::unique(), build_image(kit).await);
        let mut stage = Self { kit, processes, machines, cut, scope, image };
        stage.scope.create("network", stage.scope.name(), &["--internal"]).await;
        let all = BROKERS.map(Machine::Broker).into_iter().chain(SIDES.map(Machine::Clients));
        let started = all.map(async |machine| (machine, stage.start_machine(machine).await));
        stage.machines = join_all(started).await.into_iter().collect();
        stage.start(&BROKERS.map(Node::Broker)).await;
        stage
    }

    fn request(&self, command: Vec<String>) -> ContainerRequest<GenericImage> {
        GenericImage::new(self.image.name(), "latest")
            .with_label(Scope::LABEL, self.scope.name())
            .with_startup_timeout(PATIENCE)
            .with_cmd(command)
    }

    async fn start_machine(&self, machine: Machine) -> (Container, IpAddr) {
        let request = self.request(vec!["sleep".into(), "infinity".into()]);
        let mut request = request.with_network(self.scope.name()).with_cap_add("NET_ADMIN");
        if let Machine::Broker(index) = machine {
            let size =
                format!("--opt=o=size={}", DISK_BYTES + self.kit.tasks * DISK_BYTES_PER_TASK);
            let options = ["--opt=type=tmpfs", "--opt=device=tmpfs", &format!("{size},mode=1777")];
            self.scope.create("volume", &self.disk(index), &options).await;
            request = request.with_mount(Mount::volume_mount(self.disk(index), "/data"));
        }
        let container = bounded("starting a machine", request.start()).await;
        let address = bounded("a machine's address", container.get_bridge_ip_address()).await;
        (container, address)
    }

    async fn create(&self, node: Node) -> Container {
        let wiring = Wiring {
            broker_urls: self.addresses().brokers.into(),
            sidecars: self.addresses().sidecars,
            faketime: self.kit.faketime.as_ref().map(|_| FAKETIME.into()),
        };
        let (program, Launch { args, env }) = match node {
            Node::Broker(index) => ("nats-server", self.launch_broker(index)),
            Node::Rust(_) => ("agent", self.kit.launch(node, &wiring)),
            Node::Sidecar(_) => ("fencepost", self.kit.launch(node, &wiring)),
            Node::Python(_) => ("python3", self.kit.launch(node, &wiring)),
        };
        let folder = self.kit.folder.to_str().expect("a path in UTF-8");
        let network = format!("container:{}", self.machines[&node.machine()].0.id());
        let (user, group) = (rustix::process::getuid(), rustix::process::getgid());
        let mut request = (self.request([vec![program.to_owned()], args].concat()))
            .with_user(format!("{}:{}", user.as_raw(), group.as_raw()))
            .with_mount(Mount::bind_mount(folder, folder))
            .with_host_config_modifier(move |config| {
                config.network_mode = Some(network.clone());
                config.publish_all_ports = Some(false);
            });
        if let Node::Broker(index) = node {
            request = request.with_mount(Mount::volume_mount(self.disk(index), "/data"));
        }
        let request =
            env.into_iter().fold(request, |it, (name, value)| it.with_env_var(name, value));
        bounded(&format!("starting {node}"), request.start()).await
    }

    fn launch_broker(&self, index: usize) -> Launch {
        let node = Node::Broker(index);
        let peers = BROKERS.into_iter().filter(|peer| *peer != index);
        let routes =
            peers.map(|peer| format!("nats://{}", self.at(Machine::Broker(peer), ROUTE_PORT)));
        let config = format!(
            "server_name: {node}\nport: {CLIENT_PORT}\nhttp: {MONITOR_PORT}\n{}\
             cluster {{ name: faults, port: {ROUTE_PORT}, routes: {:?} }}\n",
            self.kit.broker_config(index),
            Vec::from_iter(routes),
        );
        let file = self.kit.folder.join(format!("{node}.conf"));
        fs::write(&file, config).unwrap();
        let args = vec![format!("--config={}", file.display()), "--store_dir=/data".into()];
        Launch { args, env: Vec::new() }
    }

    fn disk(&self, broker: usize) -> String {
        format!("{}-disk-{broker}", self.scope.name())
    }

    fn at(&self, machine: Machine, port: u16) -> SocketAddr {
        (self.machines[&machine].1, port).into()
    }

    /// Runs a script on a machine, and returns its stderr if it fails.
    async fn try_shell(&self, machine: Machine, script: &str) -> Result<(), String> {
        let exec = self.machines[&machine].0.exec(ExecCommand::new(["sh", "-ec", script]));
        let mut ran = bounded(script, exec).await;
        let stderr = bounded(script, ran.stderr_to_vec()).await;
        match until(script, async || ran.exit_code().await.unwrap()).await {
            0 => Ok(()),
            _ => Err(String::from_utf8_lossy(&stderr).into_owned()),
        }
    }

    async fn shell(&self, machine: Machine, script: &str) {
        self.try_shell(machine, script).await.unwrap_or_else(|why| panic!("{script}: {why}"));
    }

    async fn signal(&self, nodes: &[Node], signal: &str) {
        let mut args = vec!["kill", "--signal", signal];
        args.extend(nodes.iter().map(|node| self.processes[node].id()));
        self.scope.docker(&args).await;
    }

    async fn exit_code(&self, node: Node) -> i64 {
        let container = &self.processes[&node];
        until(&format!("{node} to exit"), async || container.exit_code().await.unwrap()).await
    }
}

impl Stage for Containers<'_> {
    fn addresses(&self) -> Addresses {
        let brokers = BROKERS.map(Machine::Broker);
        Addresses {
            brokers: brokers.map(|broker| format!("nats://{}", self.at(broker, CLIENT_PORT))),
            monitors: brokers.map(|broker| self.at(broker, MONITOR_PORT)),
            sidecars: SIDES.map(|side| self.at(Machine::Clients(side), SIDECAR_PORT)),
        }
    }

    async fn start(&mut self, nodes: &[Node]) {
        let created = nodes.iter().map(async |&node| {
            let Some(container) = self.processes.get(&node) else {
                return Some((node, self.create(node).await));
            };
            bounded(&format!("restarting {node}"), container.start()).await;
            None
        });
        let created = join_all(created).await;
        self.processes.extend(created.into_iter().flatten());
    }

    async fn kill(&mut self, nodes: &[Node]) {
        self.signal(nodes, "KILL").await;
        for &node in nodes {
            assert_eq!(self.exit_code(node).await, KILLED, "{node}");
        }
    }

    async fn stop(&mut self, node: Node) {
        let stop = self.processes[&node].stop_with_timeout(Some(60));
        bounded(&format!("stopping {node}"), stop).await;
        assert_ne!(self.exit_code(node).await, KILLED, "{node} did not stop by itself");
    }

    /// Not `docker pause`, whose freezer can give up on a loaded machine.
    async fn pause(&mut self, node: Node) {
        self.signal(&[node], "STOP").await;
        // Each thread stops only once it is next given a core.
        let threads = format!("/proc/{}/task", self.pid(node).await.expect("it runs"));
        let is_stopped = |thread: fs::DirEntry| {
            let status = fs::read_to_string(thread.path().join("status"));
            status.map_or(true, |status| status.contains("State:\tT"))
        };
        let has_stopped = async || fs::read_dir(&threads).unwrap().flatten().all(is_stopped);
        until(&format!("{node} to stop"), has_stopped).await;
    }

    async fn resume(&mut self, node: Node) {
        self.signal(&[node], "CONT").await;
    }

    async fn cut(&mut self, machine: Machine, brokers: &[usize]) {
        let to_nowhere =
            |to: &Machine| format!("ip route replace blackhole {};", self.machines[to].1);
        let brokers = Vec::from_iter(brokers.iter().copied().map(Machine::Broker));
        let mut scripts = vec![(machine, brokers.iter().map(to_nowhere).collect())];
        scripts.extend(brokers.iter().map(|broker| (*broker, to_nowhere(&machine))));
        join_all(scripts.iter().map(|(on, script)| self.shell(*on, script))).await;
        self.cut.extend(scripts.into_iter().map(|(on, _)| on));
    }

    async fn heal(&mut self) {
        let cut = std::mem::take(&mut self.cut);
        let machines = self.machines.keys().filter(|machine| cut.contains(machine));
        join_all(machines.map(|on| self.shell(*on, "ip route flush type blackhole"))).await;
    }

    async fn fill_disk(&mut self, broker: usize) {
        let fill = self.try_shell(Machine::Broker(broker), "cat /dev/zero >> /data/filler").await;
        let why = fill.expect_err("zeros never end");
        assert!(why.contains("No space left on device"), "{why}");
    }

    async fn free_disk(&mut self, broker: usize) {
        self.shell(Machine::Broker(broker), ": > /data/filler").await;
    }

    async fn pid(&mut self, client: Node) -> Option<u32> {
        let inspect = ["inspect", "--format={{.State.Pid}}", self.processes[&client].id()];
        Some(self.scope.docker(&inspect).await.trim().parse().unwrap()).filter(|pid| *pid != 0)
    }

    async fn clear(mut self) {
        let kit = self.kit;
        let processes = self.processes.drain().map(async |(node, container)| {
            if !matches!(node, Node::Broker(_)) {
                let log = bounded("reading a log", container.stderr_to_vec()).await;
                fs::write(kit.log(node), log).unwrap();
            }
            bounded("removing a container", container.rm()).await;
        });
        join_all(processes).await;
        let machines = self.machines.drain().map(|(_, (container, _))| container.rm());
        join_all(machines.map(|removal| bounded("removing a machine", removal))).await;
    }
}

async fn build_image(kit: &Kit) -> Image {
    let server = Search::from_env().find().await.expect("a nats-server");
    let mut image = (Image::builder().tool("sh").tool("sleep").tool("cat").tool("ip"))
        .program(server.path(), "nats-server")
        .program(env!("CARGO_BIN_EXE_fencepost"), "fencepost")
        .program(std::env::current_exe().unwrap(), "agent");
    if let Some(library) = &kit.faketime {
        image = image.file(library, FAKETIME);
    }
    if kit.has_python {
        image = image.python(&Kit::cache()).await;
    }
    image.build().await
}

/// Awaits a request to Docker, which must succeed in time.
async fn bounded<T, E: std::fmt::Display>(
    what: &str,
    request: impl Future<Output = Result<T, E>>,
) -> T {
    let reply = tokio::time::timeout(PATIENCE, request).await;
    let reply = reply.unwrap_or_else(|_| panic!("{what}: Docker did not answer"));
    reply.unwrap_or_else(|error| panic!("{what}: {error}"))
}
