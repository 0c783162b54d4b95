//! Follows a started command to its end.

use std::future::pending;
use std::io;
use std::time::Duration;

use tokio::process::Child;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::command::{Ending, Output};
use super::pipes::Pipes;
use super::tree::Tree;

/// How long background children, such as a `tee`, may go on writing after the command exits.
const LINGER: Duration = Duration::from_millis(200);
/// How long to wait for pipes that a process out of reach may hold open.
const DRAIN: Duration = Duration::from_millis(500);

pub(super) async fn supervise(
    mut child: Child,
    mut tree: Tree,
    mut pipes: Pipes,
    grace: Duration,
    stop: impl Future<Output = ()>,
) -> io::Result<Output> {
    let over_limit = CancellationToken::new();
    let closed = CancellationToken::new();

    let follow = async {
        let ending = tokio::select! {
            biased;
            status = child.wait() => Ending::Exited(status?),
            () = over_limit.cancelled() => Ending::OverLimit,
            () = stop => Ending::Stopped,
        };
        if let Ending::Exited(_) = ending {
            tree.root_reaped();
            let _ = timeout(LINGER, closed.cancelled()).await;
        }
        tree.end(grace).await;
        let _ = timeout(DRAIN, async { tokio::join!(child.wait(), closed.cancelled()) }).await;
        io::Result::Ok(ending)
    };
    // The pipes keep flowing during the grace, or a command could block while cleaning up.
    let pump = async {
        pipes.pump(&over_limit, &closed).await;
        pending().await
    };
    let ending = tokio::select! {
        ending = follow => ending?,
        never = pump => never,
    };
    Ok(pipes.finish(ending))
}
