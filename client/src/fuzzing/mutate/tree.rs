//! Changes to MessagePack, which reach into the maps that are nested as binary.

use rmpv::Value;

use super::dice::Dice;
use super::donors::Donors;
use super::text;

/// Above the limit of records, and low enough for the stack.
const DEPTH_MAX: usize = 80;

pub type Fields = Vec<(String, Node)>;

#[derive(Clone)]
pub enum Node {
    Leaf(Value),
    List(Vec<Node>),
    Map(Fields),
    /// Binary that holds a map, and perhaps a seal after it.
    Nested(Box<Node>, Vec<u8>),
}

impl Node {
    /// An input's parts, as a list. `None` unless it begins with binary or a map.
    pub fn read(mut input: &[u8]) -> Option<Self> {
        let mut parts = Vec::new();
        while !input.is_empty() {
            let value = rmpv::decode::read_value(&mut input).ok();
            parts.push(Self::of(value.filter(|it| it.is_map() || it.is_bin())?, 0));
        }
        Some(Self::List(parts))
    }

    pub fn write(self) -> Vec<u8> {
        match self {
            Self::List(parts) => parts.into_iter().flat_map(Self::encode).collect(),
            other => other.encode(),
        }
    }

    fn of(value: Value, depth: usize) -> Self {
        let inner = |value| Self::of(value, depth + 1);
        match value {
            _ if depth == DEPTH_MAX => Self::Leaf(value),
            Value::Array(items) => Self::List(items.into_iter().map(inner).collect()),
            Value::Map(fields) if fields.iter().all(|(name, _)| name.is_str()) => {
                let name = |name: Value| name.as_str().unwrap_or_default().to_owned();
                Self::Map(fields.into_iter().map(|(key, it)| (name(key), inner(it))).collect())
            }
            Value::Binary(bytes) => {
                let mut rest = &bytes[..];
                match rmpv::decode::read_value(&mut rest) {
                    Ok(map @ Value::Map(_)) => Self::Nested(Box::new(inner(map)), rest.to_vec()),
                    _ => Self::Leaf(Value::Binary(bytes)),
                }
            }
            leaf => Self::Leaf(leaf),
        }
    }

    fn value(self) -> Value {
        match self {
            Self::Leaf(value) => value,
            Self::List(items) => items.into_iter().map(Self::value).collect(),
            Self::Map(fields) => {
                Value::Map(fields.into_iter().map(|(name, it)| (name.into(), it.value())).collect())
            }
            Self::Nested(map, rest) => Value::Binary([map.encode(), rest].concat()),
        }
    }

    fn encode(self) -> Vec<u8> {
        let mut bytes = Vec::new();
        rmpv::encode::write_value(&mut bytes, &self.value()).unwrap();
        bytes
    }

    /// Visits each node after those within it, with its name if it is a field.
    pub fn walk(&mut self, visit: &mut impl FnMut(&str, &mut Self)) {
        self.walk_as("", visit);
    }

    fn walk_as(&mut self, name: &str, visit: &mut impl FnMut(&str, &mut Self)) {
        match self {
            Self::Leaf(_) => {}
            Self::List(items) => items.iter_mut().for_each(|item| item.walk_as("", visit)),
            Self::Map(fields) => fields.iter_mut().for_each(|(name, it)| it.walk_as(name, visit)),
            Self::Nested(map, _) => map.walk_as("", visit),
        }
        visit(name, self);
    }

    /// Changes one node, most often a number. Records must agree on fields such as `generation`, so
    /// the others of the same name often change with it.
    pub fn change(&mut self, donors: &Donors, dice: &mut Dice) {
        let (mut count, only_numbers) = (0, dice.one_in(2));
        let counts = |node: &Self| !only_numbers || matches!(node, Self::Leaf(Value::Integer(_)));
        self.walk(&mut |_, node| count += usize::from(counts(node)));
        let (mut countdown, mut changed) = (dice.below(count), None);
        self.walk(&mut |name, node| {
            if !counts(node) {
                return;
            }
            if countdown == 0 {
                node.alter(name, donors, dice);
                changed = Some((name.to_owned(), node.clone()));
            }
            countdown = countdown.wrapping_sub(1);
        });
        if let Some((name, new @ Self::Leaf(_))) = changed.filter(|_| dice.one_in(2)) {
            self.walk(&mut |other, node| {
                if !name.is_empty() && other == name && matches!(node, Self::Leaf(_)) {
                    *node = new.clone();
                }
            });
        }
    }

    fn alter(&mut self, name: &str, donors: &Donors, dice: &mut Dice) {
        let namesakes = donors.named(name);
        match self {
            _ if dice.one_in(20) => *self = Self::Leaf(oddity(dice)),
            _ if !namesakes.is_empty() && dice.one_in(3) => *self = dice.pick(namesakes).clone(),
            Self::Leaf(Value::Boolean(flag)) => *flag = !*flag,
            Self::Leaf(Value::Binary(bytes)) | Self::Nested(_, bytes) => {
                text::change(bytes, name.as_bytes(), dice);
            }
            Self::Leaf(Value::String(string)) => {
                let mut bytes = string.as_bytes().to_vec();
                text::change(&mut bytes, name.as_bytes(), dice);
                *string = String::from_utf8_lossy(&bytes).into();
            }
            Self::Leaf(value) => *value = dice.edge().into(),
            Self::List(items) if items.is_empty() => items.push(Self::Leaf(dice.edge().into())),
            Self::List(items) if dice.one_in(2) => drop(items.remove(dice.below(items.len()))),
            Self::List(items) => {
                let (item, times) = (dice.pick(items).clone(), *dice.pick(&[1, 1, 1, 2, 20]));
                items.extend(vec![item; times]);
            }
            Self::Map(fields) => alter_fields(fields, donors, dice),
        }
    }
}

/// Drops a field, adds an unknown one, or adds one that a similar map has.
fn alter_fields(fields: &mut Fields, donors: &Donors, dice: &mut Dice) {
    let beside = fields.get(dice.below(fields.len())).map_or(&[][..], |(it, _)| donors.beside(it));
    let lacking =
        Vec::from_iter(beside.iter().filter(|name| fields.iter().all(|it| it.0 != **name)));
    match dice.below(4) {
        0 if !fields.is_empty() => drop(fields.remove(dice.below(fields.len()))),
        2.. if !lacking.is_empty() => {
            let name = *dice.pick(&lacking);
            fields.push((name.clone(), dice.pick(donors.named(name)).clone()));
        }
        _ => fields.push(("newer".to_owned(), Node::Leaf(oddity(dice)))),
    }
}

/// A value that no record of this release holds.
fn oddity(dice: &mut Dice) -> Value {
    match dice.below(8) {
        0 => Value::Nil,
        1 => Value::F64(f64::from_bits(dice.edge())),
        2 => Value::F32(f32::NAN),
        3 => (dice.edge() as i64).into(),
        4 => Value::Ext(-1, vec![0; dice.below(13)]),
        5 => Value::Map(vec![(dice.edge().into(), Value::Nil)]),
        6 => "é".repeat(dice.below(700)).into(),
        _ => (0..52 + dice.below(16)).fold(Value::Nil, |inner, _| Value::Array(vec![inner])),
    }
}
