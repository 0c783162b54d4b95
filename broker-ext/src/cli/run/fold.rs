//! A run's tasks as rows, with like siblings folded into one so that a large run stays readable.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

use fencepost_client::run::{Edge, Node, Run};
use fencepost_client::{State, TaskId};

use crate::cli::output::shorten;
use crate::cli::{agent, duration, task, value};

/// A run with more rows is folded, or folded further.
const ROWS_WANTED: usize = 60;
const NAME_CHARACTERS: usize = 60;

/// A task, or several siblings that are alike, with all that is below them.
pub struct Row<'a> {
    /// The task, or the first of them.
    pub node: &'a Node,
    /// The row that this one hangs from.
    pub above: Option<usize>,
    pub is_last: bool,
    pub is_orphan: bool,
    /// How many siblings are folded into it, and how many tasks below those.
    pub folded: Option<(usize, usize)>,
    /// Queued, working and waiting. Like `spent`, summed over what is folded.
    spans: [Duration; 3],
    spent: BTreeMap<&'a str, u64>,
}

struct Tree<'a> {
    nodes: &'a [Node],
    orphans: HashSet<&'a TaskId>,
    children: Vec<Vec<usize>>,
    /// Where each task's subtree ends.
    ends: Vec<usize>,
    /// The states in each subtree, so that a failure deep down is not folded among successes.
    states: Vec<Vec<State>>,
}

pub fn rows(run: &Run, all: bool) -> Vec<Row<'_>> {
    let (tree, mut rows) = (Tree::new(run), Vec::new());
    for kept in [usize::MAX, 3, 1] {
        rows = tree.rows(kept);
        if all || rows.len() <= ROWS_WANTED {
            break;
        }
    }
    rows
}

impl<'a> Tree<'a> {
    fn new(run: &'a Run) -> Self {
        let nodes = &run.nodes[..];
        let (mut children, mut path) = (vec![Vec::new(); nodes.len()], Vec::<usize>::new());
        for (index, node) in nodes.iter().enumerate() {
            path.truncate(node.depth as usize);
            path.last().inspect(|parent| children[**parent].push(index));
            path.push(index);
        }
        let (mut ends, mut states) = (vec![0; nodes.len()], vec![Vec::new(); nodes.len()]);
        for (index, node) in nodes.iter().enumerate().rev() {
            ends[index] = children[index].last().map_or(index + 1, |last| ends[*last]);
            let below = children[index].iter().flat_map(|child| &states[*child]);
            let mut found: Vec<State> = below.copied().chain([node.state]).collect();
            found.sort_by_key(|state| *state as u8);
            found.dedup();
            states[index] = found;
        }
        Self { nodes, orphans: run.orphans.iter().collect(), children, ends, states }
    }

    /// Shows the first `kept` of each set of like siblings.
    fn rows(&self, kept: usize) -> Vec<Row<'a>> {
        let mut rows = Vec::new();
        let mut stack = Vec::from_iter(self.nodes.first().map(|_| (vec![0], None, true)));
        while let Some((members, above, is_last)) = stack.pop() {
            if let [only] = members[..] {
                let below = self.group(&self.children[only], kept).into_iter().rev().enumerate();
                stack.extend(below.map(|(place, members)| (members, Some(rows.len()), place == 0)));
            }
            rows.push(self.row(&members, above, is_last));
        }
        rows
    }

    fn group(&self, siblings: &[usize], kept: usize) -> Vec<Vec<usize>> {
        let (mut groups, mut kinds) = (Vec::<Vec<usize>>::new(), HashMap::new());
        for &index in siblings {
            let node = &self.nodes[index];
            let kind = (node.edge, subject(node), node.state, &self.states[index]);
            let (count, rest) = kinds.entry(kind).or_insert((0, 0));
            if *count <= kept {
                *rest = groups.len();
                groups.push(Vec::new());
            }
            groups[*rest].push(index);
            *count += 1;
        }
        groups
    }

    fn row(&self, members: &[usize], above: Option<usize>, is_last: bool) -> Row<'a> {
        let (node, is_fold) = (&self.nodes[members[0]], members.len() > 1);
        let end = |index: usize| if is_fold { self.ends[index] } else { index + 1 };
        let (mut spans, mut spent, mut count) = ([Duration::ZERO; 3], BTreeMap::new(), 0);
        for node in members.iter().flat_map(|index| &self.nodes[*index..end(*index)]) {
            for (sum, span) in spans.iter_mut().zip([node.queued, node.working, node.waiting]) {
                *sum = sum.saturating_add(span);
            }
            for (unit, amount) in &node.spent {
                let sum: &mut u64 = spent.entry(unit.as_str()).or_default();
                *sum = sum.saturating_add(*amount);
            }
            count += 1;
        }
        let folded = is_fold.then_some((members.len(), count - members.len()));
        let is_orphan = self.orphans.contains(&node.id);
        Row { node, above, is_last, is_orphan, folded, spans, spent }
    }
}

fn subject(node: &Node) -> &str {
    node.shared.as_ref().unwrap_or(&node.id).subject()
}

impl Row<'_> {
    pub fn title(&self) -> String {
        match self.folded {
            None => self.node.id.to_string(),
            Some((count, 0)) => format!("… {count} more {}", subject(self.node)),
            Some((count, below)) => format!("… {count} more {}, {below} below", subject(self.node)),
        }
    }

    pub fn state(&self) -> String {
        format!("{}{}", self.node.state, if self.is_orphan { " (orphan)" } else { "" })
    }

    pub fn spans(&self) -> [String; 3] {
        self.spans.map(|span| if span.is_zero() { "-".to_owned() } else { duration::rough(span) })
    }

    pub fn spent(&self) -> String {
        let amounts = self.spent.iter().map(|(unit, amount)| format!("{amount} {unit}"));
        amounts.collect::<Vec<_>>().join(", ")
    }

    /// How it belongs to its parent, and under what name.
    pub fn edge(&self) -> String {
        let kind = match self.node.edge {
            Edge::Root => return String::new(),
            Edge::Join => "join",
            Edge::Question => "question",
            Edge::Handoff => "handoff",
            Edge::Undo => "undo",
            Edge::Escalation => "escalation",
            Edge::Check => "check",
            Edge::Ballot => "ballot",
            Edge::Reveal => "reveal",
            _ => "child",
        };
        let name = self.node.name.as_deref().filter(|_| self.folded.is_none());
        let name = name.map(|name| if name.starts_with("submit #") { "submit" } else { name });
        name.map_or(kind.to_owned(), |name| format!("{kind} {:?}", shorten(name, NAME_CHARACTERS)))
    }

    /// Who sent and signed it, what it waits for, and why it did not succeed.
    pub fn remarks(&self) -> Vec<String> {
        let Node { waits_for, error, shared, sender, signer, edge, .. } = self.node;
        // Whoever tends a task makes these for it.
        let is_sent = matches!(edge, Edge::Root | Edge::Child | Edge::Handoff);
        let remarks = [
            sender.as_ref().filter(|_| is_sent).map(|who| format!("from {}", agent::signer(who))),
            signer.as_ref().map(|who| format!("signed by {}", agent::signer(who))),
            waits_for.as_ref().map(|what| format!("waits for {}", value::one_line(what))),
            shared.as_ref().filter(|_| waits_for.is_none()).map(|id| format!("shared task {id}")),
            error.as_deref().map(task::brief),
        ];
        remarks.into_iter().flatten().filter(|_| self.folded.is_none()).collect()
    }
}
