//! Which faults come, and in which order. The seed decides.

use std::fmt;

use rand::RngExt;
use rand::rngs::StdRng;
use rand::seq::{IndexedRandom, SliceRandom};

use crate::stage::Side::{Mortal, Steady};
use crate::stage::{BROKERS, Kit, Node, SIDES, Side};

/// The victim is first made the leader of both buckets, unless the fault says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BrokerFault {
    KillLeader,
    KillFollower,
    KillAll,
    PauseLeader,
    PauseFollower,
    /// It loses its peers, and keeps its clients.
    IsolateLeader,
    /// The leader loses one peer, and the third broker still reaches both.
    SplitPair,
    RestartInTurn,
    FillLeadersDisk,
    FillFollowersDisk,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClientFault {
    Kill(Node),
    Pause(Node),
    /// SIGTERM for the mortal sidecar.
    Drain,
    /// From every broker.
    CutOff(Side),
    /// Every client's wall clock jumps hours ahead, and most then jump hours behind. They stay so.
    Skew,
}

/// Faults that overlap. No two of them have the same victim.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Round {
    pub broker: Option<BrokerFault>,
    /// Which broker, where the fault leaves a choice.
    pub victim: usize,
    pub clients: Vec<ClientFault>,
}

use BrokerFault::*;
use ClientFault::*;

/// Each kind of fault once, but for those of a follower.
pub fn short(random: &mut StdRng, kit: &Kit) -> Vec<Round> {
    let rounds: [(_, &[_]); 9] = [
        (Some(KillLeader), &[Skew]),
        (Some(KillAll), &[]),
        (Some(PauseLeader), &[]),
        (Some(IsolateLeader), &[]),
        (Some(RestartInTurn), &[]),
        (Some(FillLeadersDisk), &[Drain]),
        (Some(SplitPair), &[CutOff(Steady)]),
        (
            None,
            &[Pause(Node::Sidecar(Steady)), Kill(Node::Rust(Mortal)), Kill(Node::Python(Mortal))],
        ),
        (
            None,
            &[Pause(Node::Rust(Steady)), Pause(Node::Python(Steady)), Kill(Node::Sidecar(Mortal))],
        ),
    ];
    let mut rounds = rounds.map(|(broker, clients)| round(random, kit, broker, clients)).to_vec();
    rounds.shuffle(random);
    rounds
}

/// Each fault of the brokers once, and five rounds without one, all with random faults of clients.
pub fn mixed(random: &mut StdRng, kit: &Kit) -> Vec<Round> {
    let of_leaders = [KillLeader, PauseLeader, IsolateLeader, SplitPair, FillLeadersDisk];
    let others = [KillFollower, PauseFollower, FillFollowersDisk, KillAll, RestartInTurn];
    let mut brokers = [of_leaders.map(Some), others.map(Some), [None; 5]].concat();
    brokers.shuffle(random);
    let with_clients = |broker| {
        let clients = SIDES.map(|side| of_side(random, side));
        let clients = if random.random_ratio(1, 5) { &[Skew][..] } else { &clients };
        round(random, kit, broker, clients)
    };
    brokers.into_iter().map(with_clients).collect()
}

fn of_side(random: &mut StdRng, side: Side) -> ClientFault {
    let nodes = [Node::Rust(side), Node::Sidecar(side), Node::Python(side)];
    let mut faults = [&nodes.map(Pause)[..], &[CutOff(side)]].concat();
    if side == Mortal {
        faults.extend(nodes.map(Kill).into_iter().chain([Drain]));
    }
    *faults.choose(random).expect("there are some")
}

/// Without what has been left out.
fn round(
    random: &mut StdRng,
    kit: &Kit,
    broker: Option<BrokerFault>,
    clients: &[ClientFault],
) -> Round {
    let needs_disk = matches!(broker, Some(FillLeadersDisk | FillFollowersDisk));
    let is_possible = |fault: &ClientFault| match fault {
        Kill(node) | Pause(node) => kit.clients().contains(node),
        Skew => kit.faketime.is_some(),
        Drain | CutOff(_) => true,
    };
    Round {
        broker: broker.filter(|_| kit.in_containers || !needs_disk),
        victim: random.random_range(0..BROKERS.len()),
        clients: clients.iter().copied().filter(is_possible).collect(),
    }
}

impl Round {
    pub fn names(&self) -> Vec<String> {
        let broker = self.broker.iter().map(|fault| format!("{fault:?}"));
        broker.chain(self.clients.iter().map(ClientFault::to_string)).collect()
    }
}

impl fmt::Display for ClientFault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Kill(node) => write!(f, "Kill({node})"),
            Pause(node) => write!(f, "Pause({node})"),
            other => write!(f, "{other:?}"),
        }
    }
}
