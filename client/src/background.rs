//! Runtimes of the library's own.
//!
//! A handler that blocks its thread must not stop the connection or the renewal of its lease, so
//! the two never share a runtime.

use std::future::Future;

use tokio::runtime::{Builder, Handle};
use tokio::sync::oneshot;

use crate::error::{Error, ErrorKind, Result};

/// A runtime that lives until this is dropped, and can be dropped from any context.
#[derive(Debug)]
pub(crate) struct Background {
    handle: Handle,
    _stop: oneshot::Sender<()>,
}

impl Background {
    /// One thread, for the connection and for keeping leases.
    pub fn io() -> Result<Self> {
        let mut builder = Builder::new_current_thread();
        // Take all that other threads have woken before the connection's turn, so that their
        // messages leave in one system call and not in one each.
        builder.global_queue_interval(1);
        Self::start(builder, "fencepost-io")
    }

    /// A thread per core, for handlers.
    pub fn handlers() -> Result<Self> {
        Self::start(Builder::new_multi_thread(), "fencepost-handler")
    }

    fn start(mut builder: Builder, name: &str) -> Result<Self> {
        let refused = |cause| Error::new(ErrorKind::Other, format!("cannot start {name}: {cause}"));
        let (stop, stopped) = oneshot::channel();
        // A simulated process has one runtime, which the simulator drives.
        if cfg!(test) {
            return Ok(Self { handle: Handle::current(), _stop: stop });
        }
        let runtime = builder.thread_name(name).enable_all().build().map_err(refused)?;
        let handle = runtime.handle().clone();
        let drive = move || {
            _ = runtime.block_on(stopped);
            runtime.shutdown_background();
        };
        std::thread::Builder::new().name(name.to_owned()).spawn(drive).map_err(refused)?;
        Ok(Self { handle, _stop: stop })
    }

    pub fn handle(&self) -> &Handle {
        &self.handle
    }

    /// Runs `work` here, so that the sockets and tasks that it creates live here too.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = Result<T>> + Send + 'static,
    ) -> Result<T> {
        let task = tokio_util::task::AbortOnDropHandle::new(self.handle.spawn(work));
        task.await.map_err(|cause| Error::new(ErrorKind::Other, cause.to_string()))?
    }
}
