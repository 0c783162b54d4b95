//! Compiles a JSON Schema, and says where content departs from it.

use boon::{CompileError, Compiler, SchemaIndex, Schemas, SchemeUrlLoader};
use serde_json::Value;

use crate::error::{Error, Result, quote};
use crate::protocol::limits::{KIB, MIB, SCHEMA_REFERENCES_MAX};
use crate::protocol::payload::Payload;
use crate::protocol::task::history::shorten;

const BASE: &str = "fencepost:///schema.json";
/// How many faults a rejection lists, and how long each may be.
const SHOWN: (usize, usize) = (5, 400);
/// The validator recurses once for each subschema that it applies at each level of the content.
/// So it gets a stack to match, of which only what it uses takes memory.
const FRAME_BYTES: usize = 32 * KIB;
const STACK_BYTES_MAX: usize = 512 * MIB;

pub struct Schema {
    all: Schemas,
    root: SchemaIndex,
    /// The most subschemas that can apply to one value, one inside another.
    reach: usize,
}

fn inside(value: &Value) -> impl Iterator<Item = &Value> {
    let items = value.as_array().into_iter().flatten();
    items.chain(value.as_object().into_iter().flat_map(|fields| fields.values()))
}

fn depth(value: &Value) -> usize {
    1 + inside(value).map(depth).max().unwrap_or(0)
}

fn references(value: &Value) -> usize {
    let own =
        ["$ref", "$dynamicRef", "$recursiveRef"].iter().filter(|name| value.get(name).is_some());
    own.count() + inside(value).map(references).sum::<usize>()
}

fn with_stack<T>(frames: usize, work: impl FnOnce() -> T) -> T {
    let bytes = frames.saturating_add(8).saturating_mul(FRAME_BYTES).min(STACK_BYTES_MAX);
    stacker::maybe_grow(bytes, bytes, work)
}

fn bad(why: &str) -> Error {
    Error::invalid(format!("bad schema: {}", shorten(why, 2 * KIB)))
}

fn refusal(cause: CompileError) -> Error {
    match cause {
        CompileError::LoadUrlError { url, .. } | CompileError::UnsupportedUrlScheme { url } => {
            let place = quote(url.trim_start_matches("fencepost:///"));
            bad(&format!(
                "it refers to {place}, and a schema fetches no URL or file; copy that into its $defs"
            ))
        }
        cause => bad(&format!("{cause:#}")),
    }
}

impl Schema {
    pub fn compile(text: &Payload) -> Result<Self> {
        let value: Value = text.decode().map_err(|_| bad("it must be JSON"))?;
        let (depth, references) = (depth(&value), references(&value));
        if references > SCHEMA_REFERENCES_MAX {
            return Err(bad(&format!(
                "it has {references} references, over the limit of {SCHEMA_REFERENCES_MAX}"
            )));
        }
        // It is itself validated, by a schema that takes a few steps for each level.
        with_stack(16 * depth, || {
            let (mut compiler, mut all) = (Compiler::new(), Schemas::new());
            compiler.use_loader(Box::new(SchemeUrlLoader::new()));
            compiler.enable_format_assertions();
            compiler.add_resource(BASE, value).map_err(refusal)?;
            let root = compiler.compile(BASE, &mut all).map_err(refusal)?;
            Ok(Self { all, root, reach: (references + 1) * (depth + 4) })
        })
    }

    /// Says what is wrong with the content, and where.
    pub fn check(&self, content: &Payload) -> Result<(), String> {
        let value: Value = content.decode().map_err(|_| "it is raw bytes, not JSON".to_owned())?;
        with_stack(self.reach * depth(&value), || {
            let Err(fault) = self.all.validate(&value, self.root) else { return Ok(()) };
            let (mut faults, mut stack) = (Vec::new(), vec![&fault]);
            while let Some(fault) = stack.pop().filter(|_| faults.len() < SHOWN.0) {
                stack.extend(fault.causes.iter().take(SHOWN.0).rev());
                if fault.causes.is_empty() {
                    let place = fault.instance_location.to_string();
                    let place = if place.is_empty() { "the top" } else { &place };
                    faults.push(shorten(&format!("at {place}: {}", fault.kind), SHOWN.1));
                }
            }
            Err(faults.join("; "))
        })
    }
}
