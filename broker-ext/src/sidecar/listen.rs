//! The listening socket.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpSocket, UnixListener, UnixSocket, UnixStream};

const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
/// A restart brings every agent back at once. The system may cap it.
const BACKLOG: u32 = 16_384;
// No TCP_USER_TIMEOUT beside it: that also ends the connection of a live peer that isn't reading.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new()
    .with_time(Duration::from_secs(15))
    .with_interval(Duration::from_secs(5))
    .with_retries(4);

pub enum Address {
    Tcp(SocketAddr),
    /// The default address, or a free port if that is taken.
    DefaultOrFree,
    Unix(PathBuf),
}

impl Address {
    pub const DEFAULT: SocketAddr = SocketAddr::new(LOOPBACK, 7411);
    pub const DASHBOARD: Self = Self::Tcp(SocketAddr::new(LOOPBACK, 7412));
    pub const FREE: Self = Self::Tcp(SocketAddr::new(LOOPBACK, 0));

    /// The address, if other machines may reach it.
    pub(super) fn exposed(&self) -> Option<SocketAddr> {
        match self {
            Self::Tcp(address) if !address.ip().to_canonical().is_loopback() => Some(*address),
            _ => None,
        }
    }
}

pub trait Io: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Io for T {}

pub enum Listener {
    Tcp(TcpListener),
    Unix(UnixListener, SocketFile),
}

impl Listener {
    pub async fn bind(address: &Address) -> Result<Self> {
        match address {
            Address::Tcp(address) => bind_tcp(*address),
            Address::DefaultOrFree => {
                bind_tcp(Address::DEFAULT).or_else(|_| bind_tcp(SocketAddr::new(LOOPBACK, 0)))
            }
            Address::Unix(path) => {
                let bound = bind_unix(path).await;
                bound.with_context(|| format!("cannot listen on the socket {}", path.display()))
            }
        }
    }

    pub fn url(&self, https: bool) -> Result<String> {
        Ok(match self {
            Self::Tcp(listener) if https => format!("https://{}", listener.local_addr()?),
            Self::Tcp(listener) => format!("http://{}", listener.local_addr()?),
            Self::Unix(_, file) => format!("unix:{}", std::path::absolute(&file.path)?.display()),
        })
    }

    pub async fn accept(&self) -> io::Result<Box<dyn Io>> {
        match self {
            Self::Tcp(listener) => {
                let (stream, _) = listener.accept().await?;
                // These fail only on a connection that has ended, as its first read will show.
                _ = stream.set_nodelay(true);
                _ = SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE);
                Ok(Box::new(stream))
            }
            Self::Unix(listener, _) => Ok(Box::new(listener.accept().await?.0)),
        }
    }
}

fn bind_tcp(address: SocketAddr) -> Result<Listener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    match bind() {
        Err(cause) if cause.kind() == ErrorKind::AddrInUse => {
            bail!(
                "{address} is already in use: stop the other sidecar or dashboard, or give --listen ADDR"
            )
        }
        bound => bound.map(Listener::Tcp).with_context(|| format!("cannot listen on {address}")),
    }
}

async fn bind_unix(path: &Path) -> Result<Listener> {
    if let Ok(found) = fs::symlink_metadata(path) {
        if !found.file_type().is_socket() {
            bail!("something other than a socket is there");
        }
        match UnixStream::connect(path).await {
            Err(cause) if cause.kind() == ErrorKind::ConnectionRefused => fs::remove_file(path)?,
            Err(cause) if cause.kind() != ErrorKind::WouldBlock => return Err(cause.into()),
            _ => bail!("it is already in use: stop the other sidecar, or give another path"),
        }
    }
    let socket = UnixSocket::new_stream()?;
    socket.bind(path)?;
    let file = SocketFile { path: path.to_owned(), inode: fs::symlink_metadata(path)?.ino() };
    // Nobody can connect before it listens, so it is private from the start.
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    Ok(Listener::Unix(socket.listen(BACKLOG)?, file))
}

/// Removed when dropped, unless a successor has put its own there.
pub struct SocketFile {
    path: PathBuf,
    inode: u64,
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if fs::symlink_metadata(&self.path).is_ok_and(|found| found.ino() == self.inode) {
            _ = fs::remove_file(&self.path);
        }
    }
}
