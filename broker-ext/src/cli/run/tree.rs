//! A run, for people.

use fencepost_client::TaskId;
use fencepost_client::run::Run;

use super::fold::Row;
use crate::cli::output::table;
use crate::cli::value::one_line;

const HEADER: [&str; 7] = ["TASK", "STATE", "QUEUED", "WORKING", "WAITING", "SPENT", "NOTE"];
/// Deeper rows give their depth as a number.
const LEVELS_DRAWN: u32 = 16;
const IDS_NAMED: usize = 5;

pub fn render(run: &Run, rows: &[Row]) -> String {
    let mut stems: Vec<String> = Vec::new();
    let lines = rows.iter().map(|row| {
        let stem = row.above.map_or("", |above| &stems[above]);
        let (branch, more) = match row.node.depth {
            0 => (String::new(), ""),
            depth if depth > LEVELS_DRAWN => (format!("[{depth}] "), ""),
            _ if row.is_last => ("└─ ".to_owned(), "   "),
            _ => ("├─ ".to_owned(), "│  "),
        };
        let title = format!("{stem}{branch}{}", row.title());
        stems.push(format!("{stem}{more}"));
        let notes = [row.edge()].into_iter().chain(row.remarks()).filter(|note| !note.is_empty());
        let [queued, working, waiting] = row.spans();
        let note = notes.collect::<Vec<_>>().join("; ");
        [title, row.state(), queued, working, waiting, row.spent(), note]
    });
    let mut text = table::render([HEADER.map(String::from)].into_iter().chain(lines));
    let mut summary = summary(run);
    if rows.iter().any(|row| row.folded.is_some()) {
        let tasks = run.nodes.len();
        summary.push(("folded", format!("a row with … gives sums; --all shows all {tasks} tasks")));
    }
    text += "\n\n";
    text + &table::render(summary.into_iter().map(|(name, value)| [name.to_owned(), value]))
}

/// What concerns the whole run.
pub fn summary(run: &Run) -> Vec<(&'static str, String)> {
    let mut lines = vec![("run", run.id.to_string())];
    lines.extend(run.budget.iter().map(|(unit, spending)| match spending.limit {
        Some(limit) => ("budget", format!("{} of {limit} {unit}", spending.spent)),
        None => ("budget", format!("{} {unit}, with no limit", spending.spent)),
    }));
    lines.extend(run.progress.map(|progress| ("progress", progress.to_string())));
    if !run.orphans.is_empty() {
        let (count, ids) = (run.orphans.len(), name(&run.orphans));
        lines.push(("orphans", format!("{count} that nobody waits for\n{ids}")));
    }
    lines.extend(run.convoys.iter().map(|convoy| {
        let (on, queued, running) = (one_line(&convoy.on), convoy.queued.len(), convoy.running);
        let ids = name(&convoy.queued);
        ("convoy", format!("{queued} queued and {running} running on {on}\n{ids}"))
    }));
    if run.truncated {
        lines.push(("truncated", format!("only the first {} tasks were read", run.nodes.len())));
    }
    lines
}

fn name(ids: &[TaskId]) -> String {
    let rest = ids.len().saturating_sub(IDS_NAMED);
    let rest = (rest > 0).then(|| format!("and {rest} more; --json names all"));
    ids.iter().take(IDS_NAMED).map(TaskId::to_string).chain(rest).collect::<Vec<_>>().join("\n")
}
