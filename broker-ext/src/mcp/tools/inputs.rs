//! A task's inputs, as a model gives them and as it is shown them.

use fencepost_client::trust::Input;
use rmcp::model::JsonObject;
use rmcp::schemars::{self, JsonSchema};
use serde::Deserialize;
use serde_json::{Value, json};

use crate::mcp::data::Data;
use crate::sidecar::brief::GivenInput;
use crate::sidecar::problem::{Problem, Result};
use crate::sidecar::wire::Raw;

/// Give task, or task and input, or tool and one of content, content_text and content_base64.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct InputArgument {
    /// Its name among the task's inputs.
    name: String,
    /// The id of a task that has succeeded. Its result is the input.
    task: Option<String>,
    /// Passes on that task's input with this name, instead of its result.
    input: Option<String>,
    /// The name of the tool that the content came from.
    tool: Option<String>,
    /// The tool's output, as a JSON object.
    #[serde(default)]
    #[schemars(with = "Option<JsonObject>")]
    content: Raw,
    /// The tool's output, as plain text.
    content_text: Option<String>,
    /// The tool's output as raw bytes, in base64.
    content_base64: Option<String>,
}

impl InputArgument {
    pub fn given(self) -> Result<GivenInput> {
        let Self { name, task, input, tool, content, content_text, content_base64 } = self;
        let content = match content_text {
            None => content,
            Some(text) if content.is_absent() && content_base64.is_none() => Raw::text(&text),
            Some(_) => {
                let detail = "give an input only one of content, content_text and content_base64";
                return Err(Problem::invalid("inputs", detail));
            }
        };
        Ok(GivenInput { name, task, input, tool, content, content_base64 })
    }
}

pub fn content(input: &Input) -> Data<'_> {
    // A tool's output has no worker, so unless it is verified it has no sender at all.
    Data::payload(&input.content, input.worker.as_deref()).signed_by(input.sender.as_ref())
}

/// With this piece of its content. Its name and its tool's each take at most `room`.
pub fn view(index: usize, input: &Input, content: Value, room: usize) -> Value {
    let mut view = json!({
        "index": index,
        "name": Data::text(&input.name, None).start(room),
        "content": content,
        "verified": input.verified,
        "checked": input.checked,
    });
    if let Some(source) = &input.source {
        view["source"] = json!(source);
    }
    if let Some(tool) = &input.tool {
        view["tool"] = Data::text(tool, None).start(room);
    }
    view
}
