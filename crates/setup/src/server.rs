//! How a host starts `palier mcp`.

use std::path::Path;

use palier_policy::{Catalog, Context, Dirs, Profile, Rights, Tool};
use toml_edit::InlineTable;

use crate::{Error, Request};

/// How long a command may run after the longest wait for its approval, before the host gives up on the call.
const COMMAND_SECONDS: i64 = 60 * 60;
/// How long the server may take to open its session, which can mean starting a daemon and a container.
pub const STARTUP_SECONDS: i64 = 120;

pub struct Server {
    pub command: String,
    pub args: Vec<String>,
    /// What it needs beyond `HOME` and `PATH`, which is all that some hosts pass on.
    pub env: Vec<(&'static str, String)>,
    pub timeout_seconds: i64,
    pub tools: Vec<Tool>,
    pub warnings: Vec<String>,
}

impl Server {
    /// The server for the profile that the request names.
    pub fn find(request: &Request) -> Result<Self, Error> {
        let profile = request.catalog().find(&request.agent)?;
        // In another directory, the same name could mean another profile or none.
        let is_local =
            Catalog::is_path(&request.agent) || Catalog::new(&request.dirs, None).find(&request.agent).is_err();
        match &profile.path {
            Some(path) if is_local => Self::new(request, &profile, utf8(path)?),
            _ => Self::new(request, &profile, profile.name.clone()),
        }
    }

    /// `agent` is what `palier mcp` is to find `profile` by.
    pub fn new(request: &Request, profile: &Profile, agent: String) -> Result<Self, Error> {
        let Request { config, workspace, env, dirs, program, .. } = request;
        let summary = Rights::summarize(profile, Context { config, workspace, env, parent: None })?;
        let mut warnings = summary.warnings;
        let refusal = dirs.check_workspace(config, workspace).err();
        if refusal.is_none() && program.starts_with(workspace) {
            warnings.push(format!(
                "{} is in the workspace, where an agent could replace it. Install Palier elsewhere, and run this again",
                program.display()
            ));
        }
        let mut args = match agent.starts_with('-') {
            true => vec!["mcp".to_owned(), format!("--agent={agent}")],
            false => vec!["mcp".to_owned(), "--agent".to_owned(), agent],
        };
        args.extend(["--results".to_owned(), "text".to_owned()]);
        if request.fixed_workspace {
            refusal.map_or(Ok(()), |refusal| Err(Error::Refused(refusal.to_string())))?;
            args.extend(["-C".to_owned(), utf8(workspace)?]);
        }
        args.extend((!request.elicitation).then(|| "--no-elicitation".to_owned()));
        let wait = i64::from(u32::try_from(config.approval_timeout.as_secs()).unwrap_or(u32::MAX));
        Ok(Self {
            command: utf8(program)?,
            env: needed_variables(request),
            timeout_seconds: wait + COMMAND_SECONDS,
            tools: summary.tools,
            warnings: warnings.iter().map(|warning| format!("warning: {warning}")).collect(),
            args,
        })
    }

    pub fn env_table(&self) -> InlineTable {
        self.env.iter().map(|(name, value)| (*name, value)).collect()
    }
}

/// The variables without which the server would look for the daemon, or its config, in another place.
fn needed_variables(request: &Request) -> Vec<(&'static str, String)> {
    let matters = |name: &&str| {
        let without = Dirs::from_vars(|asked| request.env.get(asked).filter(|_| asked != *name).map(Into::into));
        without.is_ok_and(|dirs| dirs != request.dirs)
    };
    let names = ["XDG_CONFIG_HOME", "XDG_STATE_HOME", "XDG_RUNTIME_DIR"].into_iter().filter(matters);
    names.filter_map(|name| Some((name, request.env.get(name)?.clone()))).collect()
}

impl Request {
    pub(crate) fn catalog(&self) -> Catalog {
        Catalog::new(&self.dirs, Some(&self.workspace))
    }

    /// The agent's name: that of its file, less the extension.
    pub(crate) fn name(&self) -> &str {
        let stem = Path::new(&self.agent).file_stem().and_then(|stem| stem.to_str());
        stem.filter(|_| Catalog::is_path(&self.agent)).unwrap_or(&self.agent)
    }
}

pub fn utf8(path: &Path) -> Result<String, Error> {
    path.to_str().map(str::to_owned).ok_or_else(|| Error::Refused(format!("the path {path:?} is not UTF-8")))
}

/// A word as a shell must be given it.
pub fn quoted(word: &str) -> String {
    // Only a NUL cannot be quoted. No argument or path has one.
    shlex::try_quote(word).unwrap_or_default().into_owned()
}

/// `text` with `filler` for each character that a host might not take in a name.
pub fn identifier(text: &str, filler: char) -> String {
    let name: String = text.chars().map(|c| if c.is_ascii_alphanumeric() { c } else { filler }).collect();
    name.trim_end_matches(filler).to_owned()
}
