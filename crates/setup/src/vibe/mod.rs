//! Mistral Vibe. One agent file becomes two: the original is Palier's profile, and Vibe's starts `palier mcp` on it.
//!
//! Vibe lays an agent's file over its config, servers included, so the config itself is never touched.

mod agent;
mod places;

use palier_policy::Tool;

use self::agent::Agent;
use self::places::Places;
use crate::files::{File, Toml};
use crate::server::{Server, quoted, utf8};
use crate::{Error, Plan, Request};

/// The agent file for Vibe, and the profile that it needs.
pub fn vibe(request: &Request) -> Result<Plan, Error> {
    let Places { target, routed, profile, source, copy, mut notes } = Places::find(request)?;
    let home = copy.as_ref().map(|copy| &copy.path).or(profile.path.as_ref()).unwrap_or(&target);
    let original = Toml::parse(profile.path.as_ref().unwrap_or(home), &source)?;
    if profile.subagent {
        return Err(Error::Refused(format!(
            "{} is a subagent, and Vibe gives a named subagent no MCP tools. Set up the agent that starts it: under \
             that one it has no unconfined tool either, and an unnamed subagent shares Palier's",
            profile.name
        )));
    }
    let server = Server::new(request, &profile, utf8(home)?)?;

    let mut agent = match routed {
        Some(routed) => Agent::new(routed, request.name()),
        None => {
            let mut agent = Agent::new(original, request.name());
            // Vibe's other settings can run programs, so they are kept only in a file that Vibe already obeys.
            if !profile.origin.is_operators() && profile.path.as_ref() != Some(&target) {
                notes.extend(list("Left out, since the profile is not trusted", &agent.keep_only_basics()));
            }
            notes.extend(list(
                "Turned off, since Palier cannot confine them",
                &agent.remove_profile_keys(request.name()),
            ));
            agent
        }
    };
    // Vibe reads only one of the prompt's two keys, and not the instructions that an MCP server gives.
    let unconfined = agent.route(&server, &profile.system_prompt).map_err(|key| {
        Error::Refused(format!("{}: `{key}` does not have the type that Vibe expects", target.display()))
    })?;
    notes.extend(list("warning: these are in enabled_tools, and Palier does not confine them", &unconfined));
    notes.extend(server.warnings);

    let can_ask = server.tools.iter().any(|tool| !tool.is_read_only() && *tool != Tool::ReportAmbiguity);
    let approver = if can_ask { " Vibe cannot show Palier's requests: run `palier approve` beside it." } else { "" };
    let place = match request.fixed_workspace {
        true => format!("Its tools work in {}.", request.workspace.display()),
        false => "Its tools work in the directory where you run that, whatever --workdir or --worktree say.".to_owned(),
    };
    notes.push(format!("Start it with `vibe --agent {}`. {place}{approver}", quoted(request.name())));
    notes.push(
        "Not confined: Vibe's own process, with its hooks, plugins and other MCP servers; the files that it reads by \
         itself, such as AGENTS.md and @ mentions; your own ! commands; and any other agent, including one that a \
         trusted project defines under this name."
            .to_owned(),
    );
    let permissions = target.metadata().ok().map(|about| about.permissions());
    let file = File { path: target, role: "Vibe's agent", content: agent.file.bytes(), permissions };
    Ok(Plan { text: agent.file.text(), files: copy.into_iter().chain([file]).collect(), notes })
}

fn list(what: &str, names: &[String]) -> Option<String> {
    (!names.is_empty()).then(|| format!("{what}: {}", names.join(", ")))
}
