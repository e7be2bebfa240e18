//! Codex, which layers a profile's file over the user's config.

use toml_edit::{Array, Value};

use crate::server::{STARTUP_SECONDS, Server, identifier};
use crate::{Error, Plan, Request};

/// The file of a Codex profile that has Palier's tools, and as few of its own as can be.
pub fn codex(request: &Request) -> Result<Plan, Error> {
    let server = Server::find(request)?;
    let profile = identifier(&format!("palier-{}", request.name()), '-');
    let (command, args, env) = (Value::from(&server.command), Array::from_iter(&server.args), server.env_table());
    let timeout = server.timeout_seconds;
    let text = format!(
        r#"# Save as ~/.codex/{profile}.config.toml, and run: codex --profile {profile}
web_search = "disabled"
# apply_patch cannot be turned off. With these two it is refused, and nobody is asked to let it through.
sandbox_mode = "read-only"
approval_policy = {{ granular = {{ mcp_elicitations = true, sandbox_approval = false, rules = false }} }}

[features]
shell_tool = false
view_image = false
image_generation = false
browser_use = false
computer_use = false
apps = false
plugins = false

[mcp_servers.palier]
command = {command}
args = {args}
env = {env}
required = true
startup_timeout_sec = {STARTUP_SECONDS}
tool_timeout_sec = {timeout}
# Palier asks, so Codex need not.
default_tools_approval_mode = "approve"
"#
    );
    let mut notes = server.warnings;
    notes.push(
        "Not confined: Codex's own process, with its hooks; the files that it reads by itself, such as AGENTS.md; \
         your own ! commands; any other MCP server in its config; and any tool that a later version adds. Its \
         apply_patch is held by Codex's read-only sandbox, not by Palier, so --sandbox or a change of permissions in \
         the session lets it write."
            .to_owned(),
    );
    notes.extend(request.elicitation.then(|| {
        "`codex exec` declines every request. To answer them in `palier approve`, add --no-elicitation here.".to_owned()
    }));
    Ok(Plan { text, files: Vec::new(), notes })
}
