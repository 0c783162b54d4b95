//! Samples the resident memory of the processes that live through a whole run.

use std::fs::{self, File};
use std::io::Write;
use std::path::Path;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::stage::Node;

const PERIOD: Duration = Duration::from_secs(2);

/// One process's samples in KiB, at even intervals.
pub struct Series {
    pub name: String,
    /// Without the pages of its program and libraries, which come and go with the page cache.
    pub own: Vec<u64>,
    pub resident: Vec<u64>,
}

pub struct Sampler {
    stop: mpsc::Sender<()>,
    thread: JoinHandle<Vec<Series>>,
}

impl Sampler {
    /// It also writes each sample to `memory.csv` in the folder.
    pub fn start(processes: Vec<(Node, u32)>, folder: &Path) -> Self {
        let mut table = File::create(folder.join("memory.csv")).unwrap();
        writeln!(table, "seconds,process,own_kib,resident_kib").unwrap();
        let (stop, stopped) = mpsc::channel();
        let sample = move || {
            let empty = |(node, _): &(Node, u32)| Series {
                name: node.to_string(),
                own: Vec::new(),
                resident: Vec::new(),
            };
            let (mut all, start) = (Vec::from_iter(processes.iter().map(empty)), Instant::now());
            while stopped.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
                for (series, (node, pid)) in all.iter_mut().zip(&processes) {
                    let status = fs::read_to_string(format!("/proc/{pid}/status"));
                    let status = status.unwrap_or_else(|error| panic!("{node}'s memory: {error}"));
                    let own = kib(&status, "RssAnon:") + kib(&status, "VmSwap:");
                    let (resident, seconds) = (kib(&status, "VmRSS:"), start.elapsed().as_secs());
                    writeln!(table, "{seconds},{node},{own},{resident}").unwrap();
                    series.own.push(own);
                    series.resident.push(resident);
                }
            }
            all
        };
        Self { stop, thread: thread::spawn(sample) }
    }

    pub fn finish(self) -> Vec<Series> {
        drop(self.stop);
        self.thread.join().expect("each process could be sampled")
    }
}

fn kib(status: &str, field: &str) -> u64 {
    let line = status.lines().find_map(|line| line.strip_prefix(field));
    line.and_then(|line| line.split_whitespace().next()?.parse().ok()).expect("a size in kB")
}
