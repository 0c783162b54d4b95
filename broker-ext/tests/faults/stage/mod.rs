//! Where the processes run, and what can be done to them there.

mod containers;
mod kit;
mod local;

use std::fmt;
use std::net::SocketAddr;

pub use containers::Containers;
pub use kit::Kit;
pub use local::Local;

pub const BROKERS: [usize; 3] = [0, 1, 2];

/// A machine with a Rust agent, a sidecar and a Python agent.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Side {
    /// Its processes are paused and cut off but never ended, so a leak in them would show.
    Steady,
    /// Its Python agent may also use the other side's sidecar.
    Mortal,
}

pub const SIDES: [Side; 2] = [Side::Steady, Side::Mortal];

/// A process.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Node {
    Broker(usize),
    Rust(Side),
    Sidecar(Side),
    Python(Side),
}

impl Node {
    pub fn is_agent(self) -> bool {
        matches!(self, Self::Rust(_) | Self::Python(_))
    }

    pub fn machine(self) -> Machine {
        match self {
            Self::Broker(index) => Machine::Broker(index),
            Self::Rust(side) | Self::Sidecar(side) | Self::Python(side) => Machine::Clients(side),
        }
    }
}

impl fmt::Display for Node {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (role, side) = match *self {
            Self::Broker(index) => return write!(f, "n{index}"),
            Self::Rust(side) => ("rust", side),
            Self::Sidecar(side) => ("sidecar", side),
            Self::Python(side) => ("python", side),
        };
        write!(f, "{role}-{}", if side == Side::Steady { "steady" } else { "mortal" })
    }
}

/// What has an address.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Machine {
    Broker(usize),
    Clients(Side),
}

/// How the test itself reaches the processes. No fault but their own stands in the way.
#[derive(Clone)]
pub struct Addresses {
    pub brokers: [String; 3],
    pub monitors: [SocketAddr; 3],
    /// By side.
    pub sidecars: [SocketAddr; 2],
}

/// A stage starts with its brokers running, and nothing else.
pub trait Stage {
    fn addresses(&self) -> Addresses;

    /// Starts processes that are not running. A broker keeps its address and its data.
    async fn start(&mut self, nodes: &[Node]);

    /// Returns once they have died of SIGKILL.
    async fn kill(&mut self, nodes: &[Node]);

    /// Returns once it has exited, after SIGTERM.
    async fn stop(&mut self, node: Node);

    async fn pause(&mut self, node: Node);

    async fn resume(&mut self, node: Node);

    /// Lets nothing pass between a machine and these brokers, and closes no connection.
    async fn cut(&mut self, machine: Machine, brokers: &[usize]);

    /// Undoes every cut.
    async fn heal(&mut self);

    /// Takes whatever room a broker's disk has left. Only containers have disks of their own.
    async fn fill_disk(&mut self, broker: usize);

    async fn free_disk(&mut self, broker: usize);

    /// A client's process id, or `None` if it has exited.
    async fn pid(&mut self, client: Node) -> Option<u32>;

    /// Ends every process, and leaves their logs in the run's folder.
    async fn clear(self);
}
