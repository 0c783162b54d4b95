//! Finds and ends the processes that descend from one command.

use std::collections::{HashMap, HashSet};
use std::io;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process, kill_process_group, test_kill_process_group};
use tokio::process::{Child, Command};

use super::watchdog::{self, Tether};
use super::{procfs, ps};

/// How long SIGKILL gets to take effect. A process stuck in the kernel can take longer.
const KILL_WAIT: Duration = Duration::from_secs(2);
const FREEZE_ROUNDS: usize = 16;

/// A live process.
#[derive(Clone, Debug)]
pub(super) struct Entry {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    /// Tells this process from a later one with the same id.
    pub started: u64,
    /// Whether its environment holds the command's marker.
    pub marked: bool,
}

/// A command and its descendants. Dropping it kills them.
pub(super) struct Tree {
    /// The command's id, until it is reaped and may be reused.
    root: Option<Pid>,
    /// The command's own process group, until it is empty and its id may be reused.
    group: Option<Pid>,
    procfs: Option<procfs::Scope>,
    /// Members seen so far, which remain members when their parents die.
    known: HashSet<(i32, u64)>,
    ended: bool,
    tether: Option<Tether>,
}

impl Tree {
    pub(super) fn spawn(mut command: Command, own_group: bool) -> io::Result<(Self, Child)> {
        let marker = watchdog::new_marker()?;
        command.env(&marker, "1");
        if own_group {
            command.process_group(0);
        }
        let child = command.spawn()?;
        let id = child.id().ok_or(io::ErrorKind::NotFound)?;
        let root = watchdog::pid(id)?;
        let mut tree = Self {
            root: Some(root),
            group: own_group.then_some(root),
            procfs: None,
            known: HashSet::new(),
            ended: false,
            tether: None,
        };
        tree.tether = Some(Tether::new(id, own_group)?);
        tree.procfs = procfs::Scope::new(root.as_raw_pid(), marker);
        Ok((tree, child))
    }

    pub(super) fn root_reaped(&mut self) {
        self.root = None;
    }

    /// Sends SIGTERM to every member, and SIGKILL to whatever is left after `grace`.
    pub(super) async fn end(&mut self, grace: Duration) {
        let members = self.members();
        if !members.is_empty() {
            self.terminate(members);
            if !self.empties_within(grace).await {
                self.kill();
                self.empties_within(KILL_WAIT).await;
            }
        }
        // Covers a group whose members the process table doesn't show.
        self.signal_group(Signal::KILL);
        self.ended = true;
        self.tether = None;
    }

    fn terminate(&mut self, mut members: Vec<Entry>) {
        if self.group.is_some() {
            self.signal_group(Signal::TERM);
            // A member may have left the group just before the signal.
            members = self.members();
        }
        self.signal_others(&members, Signal::TERM);
        // A stopped process can't act on SIGTERM.
        self.signal(&members, Signal::CONT);
    }

    async fn empties_within(&mut self, wait: Duration) -> bool {
        let start = Instant::now();
        let mut pause = Duration::from_millis(1);
        loop {
            tokio::time::sleep(pause.min(wait.saturating_sub(start.elapsed()))).await;
            if self.members().is_empty() {
                return true;
            }
            if start.elapsed() >= wait {
                return false;
            }
            pause = (pause * 2).min(Duration::from_millis(50));
        }
    }

    /// Freezes the tree before killing it, so that no member forks a child that is missed.
    fn kill(&mut self) {
        let mut members = self.members();
        for _ in 0..FREEZE_ROUNDS {
            self.signal(&members, Signal::STOP);
            let frozen = self.known.clone();
            members = self.members();
            if self.known.is_subset(&frozen) {
                break;
            }
        }
        self.signal(&members, Signal::KILL);
    }

    /// Signals each process once. Failures mean that it is gone or not ours to signal.
    fn signal(&self, members: &[Entry], signal: Signal) {
        self.signal_group(signal);
        self.signal_others(members, signal);
    }

    fn signal_group(&self, signal: Signal) {
        if let Some(group) = self.group {
            let _ = kill_process_group(group, signal);
        }
    }

    fn signal_others(&self, members: &[Entry], signal: Signal) {
        let outside = members.iter().filter(|entry| !is(self.group, entry.group));
        for pid in outside.filter_map(|entry| Pid::from_raw(entry.pid)) {
            let _ = kill_process(pid, signal);
        }
    }

    fn members(&mut self) -> Vec<Entry> {
        self.group = self
            .group
            .filter(|&group| self.root.is_some() || test_kill_process_group(group).is_ok());
        let table = match &self.procfs {
            Some(scope) => scope.table(),
            // With nothing to trace ancestry from, `ps` isn't worth its cost.
            None if self.root.or(self.group).is_none() && self.known.is_empty() => Vec::new(),
            None => ps::table(),
        };

        let mut members = Vec::new();
        let mut children: HashMap<i32, Vec<Entry>> = HashMap::new();
        for entry in table {
            if entry.marked
                || is(self.root, entry.pid)
                || is(self.group, entry.group)
                || self.known.contains(&(entry.pid, entry.started))
            {
                members.push(entry);
            } else {
                children.entry(entry.parent).or_default().push(entry);
            }
        }
        let mut next = 0;
        while let Some(member) = members.get(next) {
            members.extend(children.remove(&member.pid).unwrap_or_default());
            next += 1;
        }
        self.known = members.iter().map(|m| (m.pid, m.started)).collect();
        members
    }
}

impl Drop for Tree {
    fn drop(&mut self) {
        if !self.ended {
            self.kill();
        }
    }
}

fn is(pid: Option<Pid>, raw: i32) -> bool {
    pid.is_some_and(|pid| pid.as_raw_pid() == raw)
}

#[cfg(test)]
mod tests {
    use std::os::unix::process::ExitStatusExt;
    use std::process::Stdio;

    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn without_procfs_or_a_group_ancestry_finds_the_tree() {
        let mut command = Command::new("sh");
        command.args(["-c", "sleep 300 & echo; wait"]);
        command.stdout(Stdio::piped());
        let (mut tree, mut child) = Tree::spawn(command, false).unwrap();
        tree.procfs = None;
        let mut stdout = child.stdout.take().unwrap();
        stdout.read_u8().await.unwrap();

        assert_eq!(tree.members().len(), 2);
        tree.end(Duration::from_secs(30)).await;
        assert!(tree.members().is_empty());
        assert_eq!(child.wait().await.unwrap().signal(), Some(15));
    }
}
