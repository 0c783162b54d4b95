//! The process table on Linux, narrowed to processes no older than a command.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::Read;
use std::time::{Duration, Instant};

use super::tree::Entry;

/// Process ids don't go full circle in less than this.
const WRAP_TIME: Duration = Duration::from_millis(500);
const LIST_ROUNDS: usize = 4;
const EXEC_WAIT_MS: usize = 50;
/// The kernel's own ceiling on arguments and environment together.
const ENVIRON_BYTES: u64 = 6 * 1024 * 1024;
const PF_EXITING: u64 = 0x4;
const PF_KTHREAD: u64 = 0x20_0000;

pub(super) struct Scope {
    root: i32,
    started: u64,
    spawned: Instant,
    marker: String,
}

impl Scope {
    /// `None` where there is no Linux `/proc`.
    pub(super) fn new(root: i32, marker: String) -> Option<Self> {
        Some(Self {
            root,
            started: Stat::read(root)?.started,
            spawned: Instant::now(),
            marker: format!("{marker}="),
        })
    }

    pub(super) fn table(&self) -> Vec<Entry> {
        let lowest = self.lowest_pid();
        let us = rustix::process::getpid().as_raw_pid();
        let mut seen = HashSet::new();
        let mut table = Vec::new();
        // A process that died after it was listed may have left a child that wasn't.
        for _ in 0..LIST_ROUNDS {
            let mut complete = true;
            for pid in list().filter(|&pid| pid >= lowest && pid != us && seen.insert(pid)) {
                let Some(stat) = Stat::read(pid).filter(|stat| !stat.dead) else {
                    complete = false;
                    continue;
                };
                if stat.started < self.started || stat.flags & PF_KTHREAD != 0 {
                    continue;
                }
                // Our other children are other commands, unless orphans come to us as init.
                let sibling = stat.parent == us && us != 1;
                let marked = if sibling { Some(false) } else { self.marks(pid) };
                complete &= marked.is_some();
                table.push(Entry {
                    pid,
                    parent: stat.parent,
                    group: stat.group,
                    started: stat.started,
                    marked: marked == Some(true),
                });
            }
            if complete {
                break;
            }
        }
        table
    }

    /// Spares a short command from reading about every process on the machine.
    fn lowest_pid(&self) -> i32 {
        let last = fs::read_to_string("/proc/sys/kernel/ns_last_pid").unwrap_or_default();
        match last.trim().parse::<i32>() {
            Ok(last) if last >= self.root && self.spawned.elapsed() < WRAP_TIME => self.root,
            _ => 0,
        }
    }

    /// Whether the process inherited the marker, or `None` if it can't be told.
    fn marks(&self, pid: i32) -> Option<bool> {
        let mut loaded = false;
        // The environment reads as empty in the middle of an exec.
        for _ in 0..EXEC_WAIT_MS {
            let mut environ = Vec::with_capacity(16 * 1024);
            let file = File::open(format!("/proc/{pid}/environ")).ok()?;
            file.take(ENVIRON_BYTES).read_to_end(&mut environ).ok()?;
            if loaded || !environ.is_empty() {
                let mut variables = environ.split(|&byte| byte == 0);
                return Some(variables.any(|text| text.starts_with(self.marker.as_bytes())));
            }
            let stat = Stat::read(pid).filter(|stat| stat.flags & PF_EXITING == 0)?;
            loaded = stat.loaded;
            if !loaded {
                std::thread::sleep(Duration::from_millis(1));
            }
        }
        None
    }
}

fn list() -> impl Iterator<Item = i32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
}

struct Stat {
    dead: bool,
    parent: i32,
    group: i32,
    flags: u64,
    started: u64,
    /// Whether a program is fully mapped.
    loaded: bool,
}

impl Stat {
    fn read(pid: i32) -> Option<Self> {
        let mut buffer = [0; 2048];
        let mut file = File::open(format!("/proc/{pid}/stat")).ok()?;
        let length = file.read(&mut buffer).ok()?;
        // The second field is the program's name in brackets, and may hold any byte.
        let rest = buffer[..length].rsplit(|&byte| byte == b')').next()?;
        let fields: Vec<_> = str::from_utf8(rest).ok()?.split_whitespace().collect();
        // Numbered as in proc_pid_stat(5).
        let field = |number: usize| fields.get(number - 3).copied();
        Some(Self {
            // A process shows as a zombie while threads other than its first still run.
            dead: matches!(field(3)?, "Z" | "X") && matches!(field(20)?, "0" | "1"),
            parent: field(4)?.parse().ok()?,
            group: field(5)?.parse().ok()?,
            flags: field(9)?.parse().ok()?,
            started: field(22)?.parse().ok()?,
            loaded: field(26)? != "0",
        })
    }
}
