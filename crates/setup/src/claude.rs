//! Claude Code. Only its command line can turn off all of its own tools, those of later versions included.

use serde_json::{Map, Value, json};

use crate::server::Server;
use crate::{Error, Plan, Request};

/// The command that starts Claude Code with Palier's tools and no others.
pub fn claude(request: &Request) -> Result<Plan, Error> {
    let server = Server::find(request)?;
    let env: Map<_, _> = server.env.iter().map(|(name, value)| ((*name).to_owned(), Value::from(&**value))).collect();
    let config = json!({ "mcpServers": { "palier": {
        "type": "stdio",
        "command": server.command,
        "args": server.args,
        "env": env,
        "timeout": server.timeout_seconds * 1000,
    }}});
    if config.to_string().contains("${") {
        return Err(Error::Refused("Claude Code would expand the `${` in a path here: rename that file".to_owned()));
    }
    // A single quote is written as a JSON escape, so it cannot end the shell's string. The last option takes no
    // value, so that a prompt can follow it.
    let text = format!(
        "claude --tools '' --allowedTools mcp__palier \\\n  --mcp-config '{}' \\\n  --strict-mcp-config \"$@\"\n",
        config.to_string().replace('\'', "\\u0027")
    );
    let mut notes = server.warnings;
    notes.extend([
        "Run that command in your project, or save it as a script. Claude Code then has Palier's tools alone, and \
         leaves the asking to Palier."
            .to_owned(),
        "Not confined: Claude Code's own process, with its hooks, plugins and status line; the files that it reads \
         by itself, such as CLAUDE.md and @ mentions; your own ! commands; and any session started without these \
         options."
            .to_owned(),
    ]);
    notes.extend(request.elicitation.then(|| {
        "Its dialog shows only three rows of a request: read longer ones in `palier approve`. `claude -p` declines \
         every request, unless you add --no-elicitation here."
            .to_owned()
    }));
    Ok(Plan { text, files: Vec::new(), notes })
}
