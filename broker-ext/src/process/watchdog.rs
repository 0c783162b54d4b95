//! Kills our children when we die without a chance to do it ourselves.
//!
//! One shell, shared by all children, reads a pipe that only we write to. The
//! kernel closes that pipe however we end. Unlike a parent-death signal, this
//! works on every unix and doesn't depend on the thread that spawned the child.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, RandomState};
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};

use rustix::process::Pid;

/// Keeps a list of `kill` targets. `$1` starts every marker variable of ours.
const SCRIPT: &str = r#"
trap '' HUP INT QUIT TERM
targets=' '
while read -r verb target; do
    case $verb$targets in
        add*) targets="$targets$target " ;;
        remove*" $target "*) targets="${targets%% $target *} ${targets#* $target }" ;;
    esac
done
for target in $targets; do kill -s KILL -- "$target"; done
for round in 1 2 3; do
    for file in $(grep -lsF -e "$1" /proc/[0-9]*/environ); do
        file=${file#/proc/}
        kill -s KILL "${file%/environ}"
    done
done
"#;

static WATCHDOG: LazyLock<Mutex<Watchdog>> = LazyLock::new(|| {
    let unique = RandomState::new().hash_one(std::process::id());
    Mutex::new(Watchdog {
        shell: None,
        targets: BTreeSet::new(),
        marker_prefix: format!("FENCEPOST_TREE_{unique:016X}_"),
        markers: 0,
    })
});

/// While it is held, a child is killed if this process dies, even by SIGKILL.
///
/// Drop it once the child has been reaped, since its id may then be reused.
#[derive(Debug)]
#[must_use]
pub struct Tether {
    /// As `kill` takes it: negative for a process group.
    target: i32,
}

impl Tether {
    /// Tethers the process group that our child `leader` was spawned to lead.
    pub fn group(leader: u32) -> io::Result<Self> {
        Self::new(leader, true)
    }

    pub(super) fn new(child: u32, whole_group: bool) -> io::Result<Self> {
        let id = pid(child)?.as_raw_pid();
        let tether = Self { target: if whole_group { -id } else { id } };
        let mut watchdog = lock();
        watchdog.targets.insert(tether.target);
        let told = watchdog.tell("add", tether.target);
        drop(watchdog);
        told.map(|()| tether)
    }
}

impl Drop for Tether {
    fn drop(&mut self) {
        let mut watchdog = lock();
        watchdog.targets.remove(&self.target);
        // On failure no shell is left to act on the stale target.
        let _ = watchdog.tell("remove", self.target);
    }
}

/// The name of an environment variable that marks one command's descendants.
/// The watchdog is running on return, so a marked child is covered from birth.
pub(super) fn new_marker() -> io::Result<String> {
    let mut watchdog = lock();
    if watchdog.shell.is_none() {
        watchdog.restart()?;
    }
    watchdog.markers += 1;
    Ok(format!("{}{}", watchdog.marker_prefix, watchdog.markers))
}

/// Refuses 0 and 1, which as process groups would mean our own and everyone.
pub(super) fn pid(child: u32) -> io::Result<Pid> {
    let raw = i32::try_from(child).ok().filter(|&raw| raw > 1);
    raw.and_then(Pid::from_raw)
        .ok_or_else(|| io::Error::other(format!("{child} is not the id of a child process")))
}

fn lock() -> MutexGuard<'static, Watchdog> {
    WATCHDOG.lock().unwrap_or_else(PoisonError::into_inner)
}

struct Watchdog {
    shell: Option<Child>,
    targets: BTreeSet<i32>,
    marker_prefix: String,
    markers: u64,
}

impl Watchdog {
    /// Passes on a change, replacing a shell that has died or stopped reading.
    fn tell(&mut self, verb: &str, target: i32) -> io::Result<()> {
        self.write(verb, target).or_else(|_| self.restart())
    }

    fn write(&mut self, verb: &str, target: i32) -> io::Result<()> {
        let pipe = self.shell.as_mut().and_then(|shell| shell.stdin.as_mut());
        pipe.ok_or(io::ErrorKind::BrokenPipe)?.write_all(format!("{verb} {target}\n").as_bytes())
    }

    fn restart(&mut self) -> io::Result<()> {
        if let Some(mut old) = self.shell.take() {
            // It must be dead before its pipe closes, or it would kill the targets.
            let _ = old.kill();
            let _ = old.wait();
        }
        let shell = Command::new("/bin/sh")
            .args(["-c", SCRIPT, "fencepost-watchdog", &self.marker_prefix])
            .current_dir("/")
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .process_group(0)
            .spawn()
            .map_err(|error| {
                io::Error::other(format!("cannot start /bin/sh as a watchdog: {error}"))
            })?;
        if let Some(pipe) = &self.shell.insert(shell).stdin {
            rustix::io::ioctl_fionbio(pipe, true)?;
        }
        let targets = self.targets.clone();
        targets.into_iter().try_for_each(|target| self.write("add", target))
    }
}
