//! Signals for our own unreaped children.

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, waitid};

use crate::eventually;

pub(crate) fn pid(child: u32) -> Pid {
    let raw = i32::try_from(child).ok();
    raw.and_then(Pid::from_raw).expect("a child's id is valid")
}

pub(crate) fn send(child: u32, signal: Signal) {
    kill_process(pid(child), signal)
        .unwrap_or_else(|error| panic!("cannot send {signal:?} to process {child}: {error}"));
}

/// Returns once every thread has stopped.
pub(crate) async fn freeze(child: u32) {
    send(child, Signal::STOP);
    let what = format!("process {child} to freeze");
    eventually(&what, || async { is_frozen(child) }).await;
}

pub(crate) async fn thaw(child: u32) {
    send(child, Signal::CONT);
    let what = format!("process {child} to thaw");
    eventually(&what, || async { !is_frozen(child) }).await;
}

fn is_frozen(child: u32) -> bool {
    let options = WaitIdOptions::STOPPED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
    matches!(waitid(WaitId::Pid(pid(child)), options), Ok(Some(status)) if status.stopped())
}
