//! Ports that stay ours while nothing listens on them.

use std::hash::{BuildHasher, RandomState};
use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::ops::RangeInclusive;

use tokio::net::TcpSocket;

const LOWEST: u16 = 10_000;

/// A reserved TCP port on 127.0.0.1.
///
/// It lies outside the ephemeral range, so no client socket is given it. The
/// UDP port of the same number is held as a lock against tests in any process.
#[derive(Debug)]
pub struct Port {
    number: u16,
    _lock: UdpSocket,
}

impl Port {
    /// Reserves a port that nothing listens on.
    pub fn reserve() -> Self {
        let ephemeral = ephemeral_range();
        let mut numbers: Vec<u16> = (LOWEST..=u16::MAX).collect();
        numbers.retain(|number| !ephemeral.contains(number));
        if numbers.is_empty() {
            numbers.extend((1024..LOWEST).filter(|number| !ephemeral.contains(number)));
        }
        // A random start keeps a finished test's reconnecting clients away from the next test.
        let start = RandomState::new().hash_one(()) as usize % numbers.len().max(1);
        numbers.rotate_left(start);
        let port = numbers.into_iter().find_map(Self::try_reserve);
        port.unwrap_or_else(|| panic!("no free port outside the ephemeral range {ephemeral:?}"))
    }

    /// The port's number.
    pub fn number(&self) -> u16 {
        self.number
    }

    /// The port on 127.0.0.1.
    pub fn address(&self) -> SocketAddr {
        (Ipv4Addr::LOCALHOST, self.number).into()
    }

    fn try_reserve(number: u16) -> Option<Self> {
        let port = Self { number, _lock: UdpSocket::bind((Ipv4Addr::LOCALHOST, number)).ok()? };
        // The probe doesn't listen: a copy in a child being forked would block the real listener.
        let probe = TcpSocket::new_v4().ok()?;
        probe.set_reuseaddr(true).ok()?;
        probe.bind(port.address()).ok()?;
        Some(port)
    }
}

/// Linux's setting, or else a range that covers the defaults of Linux and macOS.
fn ephemeral_range() -> RangeInclusive<u16> {
    let setting = std::fs::read_to_string("/proc/sys/net/ipv4/ip_local_port_range");
    let setting = setting.unwrap_or_default();
    let mut bounds = setting.split_whitespace().flat_map(str::parse);
    bounds.next().unwrap_or(32_768)..=bounds.next().unwrap_or(u16::MAX)
}
