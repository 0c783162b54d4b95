//! The process table where there is no `/proc`, as on macOS.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::process::{Command, Stdio};

use super::tree::Entry;

/// Every live process, or none if `ps` can't be run.
pub(super) fn table() -> Vec<Entry> {
    let columns = ["pid=", "ppid=", "pgid=", "state=", "lstart="];
    let output = Command::new("/bin/ps")
        .arg("-A")
        .args(columns.into_iter().flat_map(|column| ["-o", column]))
        .stdin(Stdio::null())
        .output();
    let stdout = output.map(|output| output.stdout).unwrap_or_default();
    let text = String::from_utf8_lossy(&stdout);
    text.lines().filter_map(parse).collect()
}

fn parse(line: &str) -> Option<Entry> {
    let mut fields = line.split_whitespace();
    let mut number = || fields.next()?.parse().ok();
    let (pid, parent, group) = (number()?, number()?, number()?);
    if fields.next()?.starts_with('Z') {
        return None;
    }
    // The start time is only ever compared for equality.
    let mut started = DefaultHasher::new();
    fields.for_each(|field| field.hash(&mut started));
    Some(Entry { pid, parent, group, started: started.finish(), marked: false })
}
