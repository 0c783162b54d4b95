//! The fields that the seeds have, to put into other records.

use std::collections::BTreeMap;

use super::tree::Node;

/// By a field's name: its values, and the names of the fields that stand beside it.
pub struct Donors(BTreeMap<String, (Vec<Node>, Vec<String>)>);

impl Donors {
    pub fn of(seeds: &[Vec<u8>]) -> Self {
        let mut known = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for mut node in seeds.iter().filter_map(|seed| Node::read(seed)) {
            node.walk(&mut |_, node| {
                let Node::Map(fields) = node else { return };
                for (name, value) in &*fields {
                    let (values, beside) = known.entry(name.clone()).or_default();
                    values.push(value.clone());
                    for (other, _) in &*fields {
                        if !beside.contains(other) {
                            beside.push(other.clone());
                        }
                    }
                }
            });
        }
        Self(known)
    }

    pub fn named(&self, name: &str) -> &[Node] {
        self.0.get(name).map_or(&[], |(values, _)| values)
    }

    pub fn beside(&self, name: &str) -> &[String] {
        self.0.get(name).map_or(&[], |(_, beside)| beside)
    }
}
