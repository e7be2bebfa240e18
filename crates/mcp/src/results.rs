//! A result, as the client gets it.

use palier_api::v1::{self, ErrorCode};
use rmcp::model::{CallToolResult, ContentBlock};
use serde_json::Value;

use crate::options::Results;
use crate::text::{self, Told};

/// Why a call has no result of the daemon's.
pub type Failure = (ErrorCode, String);

pub fn failure((code, message): Failure, form: Results) -> CallToolResult {
    reply(&v1::ToolResult::failure(code, message), form, "", &mut Told::nothing(""))
}

pub fn reply(result: &v1::ToolResult, form: Results, tool: &str, told: &mut Told) -> CallToolResult {
    let mut whole = match palier_api::json::result(result) {
        Ok(whole) => whole,
        Err(error) => {
            return failure((ErrorCode::Failed, format!("The call ran, but its output cannot be read: {error}")), form);
        }
    };
    let image = whole["output"].get_mut("image").and_then(take_image);
    let mut reply = match (form, result.status()) {
        // Some hosts show a model the text and some the structured content, so each is the whole result.
        (Results::Json, v1::Status::Ok) => CallToolResult::structured(whole),
        (Results::Json, _) => CallToolResult::structured_error(whole),
        (Results::Text, v1::Status::Ok) => {
            CallToolResult::success(vec![ContentBlock::text(text::render(tool, &whole, told))])
        }
        (Results::Text, _) => CallToolResult::error(vec![ContentBlock::text(text::render(tool, &whole, told))]),
    };
    reply.content.extend(image);
    reply
}

/// Moves a picture's bytes to a block of their own. In the JSON, a model would be given them to read as text.
fn take_image(image: &mut Value) -> Option<ContentBlock> {
    let Value::String(data) = image.as_object_mut()?.shift_remove("data")? else { return None };
    Some(ContentBlock::image(data, image["media_type"].as_str()?))
}
