//! `palier why`: whether an access is allowed, by which rule, and what would change that.
//!
//! It asks the code that a session runs, so the answers cannot drift from it. It runs in the operator's own process,
//! and changes nothing.

mod contained;

use std::path::{Path, PathBuf};

use palier_api::v1;
use palier_launcher::{Reach, Spec};
use palier_planner::View;
use palier_policy::script::Script;
use palier_policy::{Access, BashCall, Config, Decision, Dirs, Hosts, Scope, Tool, real};
use palier_sandbox::{Isolation, Role};
use palier_tools::FileCall;
use palier_types::NoStore;
use palier_workspace::Protected;
use palier_workspace::sys::{self, Kind};
use palier_workspace::{Failure, Guarding, Index, Ruling, Workspace, name};
use serde::Serialize;
use tonic::Status;

use crate::session::{Holder, SavedGrants};
use crate::settings::{SessionSettings, check_grant, client_env};
use crate::shell::spec_of;
use crate::worker::landlock_abi;

/// What to explain.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    /// Reading a path.
    Read,
    /// Writing a path.
    Write,
    /// Running a command line.
    Exec,
    /// Connecting to a host or a Unix socket.
    Connect,
}

/// The answer for one tool.
#[derive(Debug, Serialize)]
pub struct Explanation {
    /// The tool's name.
    pub tool: &'static str,
    /// Whether the agent has it.
    pub has_tool: bool,
    /// `allowed`, `asks` (allowed after a person's yes) or `denied`.
    pub verdict: &'static str,
    /// The rule that settles it.
    pub rule: String,
    /// What would change the verdict, where the rule does not say.
    pub change: Option<String>,
}

/// Explains `action` on `target` for `session`, which `request` has opened.
///
/// The caller supplies `parse`, so that nothing in the daemon's crate can parse a command outside a worker.
pub fn explain(
    dirs: &Dirs,
    request: v1::OpenSessionRequest,
    session: &v1::Session,
    action: Action,
    target: &str,
    parse: fn(&str) -> Script,
) -> Result<Vec<Explanation>, Status> {
    let source = request.profile.ok_or_else(|| Status::invalid_argument("a profile is required"))?;
    let settings = SessionSettings::resolve(
        dirs,
        Config::load(dirs).map_err(|error| Status::failed_precondition(error.to_string()))?,
        (&source, palier_policy::Origin::Inline),
        Default::default(),
        request.workspace.into(),
        client_env(request.environment.into_iter().collect())?,
        None,
    )?;
    if let Some(declared) = &settings.rights.container {
        return Ok(contained::explain(dirs, &settings, declared, action, target));
    }
    let tier = session.enforcement.as_ref().map(v1::Enforcement::tier).unwrap_or_default();
    let is_supervised = session.gaps.iter().all(|gap| gap.name != "supervisor");
    let guarding = if is_supervised { Guarding::Supervisor } else { Guarding::Mounts };
    let isolation = match tier {
        v1::Tier::Landlock if session.gaps.iter().any(|gap| gap.name == "secrets") => Isolation::LandlockOnly,
        v1::Tier::Landlock => Isolation::Supervised,
        _ => Isolation::Namespaces,
    };
    let abi = landlock_abi().map_err(|error| Status::failed_precondition(error.to_string()))?;
    let spec = spec_of(dirs, &settings, abi, isolation, None)?;
    let workspace =
        Workspace::open(&settings.workspace_spec()).map_err(|error| Status::invalid_argument(error.to_string()))?;
    let view = View::of(&spec);
    let workspace = match settings.rights.tools.contains(Tool::Bash) {
        true => workspace.with_shell(&view.shell_files(&spec), None),
        false => workspace,
    };
    let saved = Holder::of(&settings).into_iter().flat_map(|holder| SavedGrants(dirs).of(&holder).grants);
    let case =
        Case { saved: saved.map(|saved| saved.scope).collect(), dirs, settings, spec, view, workspace, guarding };

    let path = locate(dirs, case.workspace.path(), target);
    Ok(match action {
        Action::Read => {
            vec![case.file_tool(Tool::ReadFile, &path), case.in_shell(|| case.shell_path(&path, Reach::Read))]
        }
        Action::Write => {
            vec![case.file_tool(Tool::WriteFile, &path), case.in_shell(|| case.shell_path(&path, Reach::Write))]
        }
        Action::Exec => vec![case.in_shell(|| case.command(target, &parse(target)))],
        Action::Connect if is_socket(target) => vec![case.in_shell(|| case.socket(&path))],
        Action::Connect => {
            let hosts =
                Hosts::parse([authority(target)]).map_err(|error| Status::invalid_argument(error.to_string()))?;
            vec![case.in_shell(|| case.host(&hosts))]
        }
    })
}

/// The canonical path that a person means by `target`.
fn locate(dirs: &Dirs, workspace: &Path, target: &str) -> PathBuf {
    real(&target.strip_prefix("~/").map_or_else(|| workspace.join(target), |rest| dirs.home.join(rest)))
}

/// Whether a target to connect to is a socket's path, and not a host.
fn is_socket(target: &str) -> bool {
    target.starts_with(['/', '~', '.'])
}

/// The host and port of a URL, or the text itself.
fn authority(target: &str) -> &str {
    target.split_once("://").map_or(target, |(_, rest)| rest.split('/').next().unwrap_or(rest))
}

struct Case<'a> {
    dirs: &'a Dirs,
    settings: SessionSettings,
    spec: Spec,
    view: View,
    workspace: Workspace,
    guarding: Guarding,
    /// What people have granted "always, in this workspace".
    saved: Vec<Scope>,
}

/// The rule for a write to a protected file.
const HELD: &str = "it is a protected file, so what an agent chooses for it is held until a person says yes";

fn says(tool: Tool, verdict: &'static str, rule: impl Into<String>, change: Option<String>) -> Explanation {
    Explanation { tool: tool.name(), has_tool: true, verdict, rule: rule.into(), change }
}

/// The answer for a tool that the agent does not have.
fn lacking(SessionSettings { rights, profile, .. }: &SessionSettings, tool: Tool) -> Option<Explanation> {
    let Decision::Deny { message } = rights.decide_tool(tool) else { return None };
    let change = match tool.level() > rights.level {
        true => format!("set safety = \"{}\" at {}", tool.level(), profile.cite("safety")),
        false if profile.line("enabled_tools").is_some() => {
            format!("add \"{tool}\" to enabled_tools at {}", profile.cite("enabled_tools"))
        }
        false => format!("edit {}", profile.cite("disabled_tools")),
    };
    Some(Explanation {
        has_tool: false,
        ..says(tool, "denied", message.replace(": nothing was done", ""), Some(change))
    })
}

impl Case<'_> {
    fn file_tool(&self, tool: Tool, path: &Path) -> Explanation {
        if let Some(lacking) = lacking(&self.settings, tool) {
            return lacking;
        }
        let access = if tool == Tool::ReadFile { Access::Read(path.into()) } else { Access::Write(path.into()) };
        let shared = self.shared_place(path, if tool == Tool::ReadFile { Reach::Read } else { Reach::Write });
        let Some((place, is_scratch)) = self.place(&access).map(|place| (place, false)).or(shared) else {
            return says(tool, "denied", "it is outside the workspace and the profile's grants", self.grant(&access));
        };
        if !is_scratch && tool == Tool::ReadFile && self.would_be_secret(path) {
            return says(tool, "denied", "a file of that name is a secret, unless git has committed its bytes", None);
        }
        let call = match tool {
            Tool::ReadFile => FileCall::ReadFile(v1::ReadFileArgs { path: name::escape(path), ..Default::default() }),
            _ => FileCall::WriteFile(v1::WriteFileArgs { path: name::escape(path), ..Default::default() }),
        };
        let plan = || palier_tools::Context::new(&self.workspace, &|_: &Path| Ruling::Allow, &NoStore).plan(&call);
        let is_protected = match (!is_scratch).then(plan) {
            Some(Err(Failure::Denied(_, rule))) => return says(tool, "denied", rule, None),
            plan => plan.is_some_and(|plan| plan.is_ok_and(|plan| plan.is_protected)),
        };
        match self.settings.rights.decide_file(tool, path, &self.saved) {
            Decision::Allow { .. } | Decision::Ask if is_protected => says(tool, "asks", HELD, None),
            Decision::Allow { rule } => says(tool, "allowed", format!("{place}; {rule}"), None),
            Decision::Ask => says(
                tool,
                "asks",
                place,
                Some(format!("auto_approve = true at {}", self.settings.profile.cite("auto_approve"))),
            ),
            Decision::Deny { message } => says(tool, "denied", message, None),
        }
    }

    /// Why the file tools share a path with commands, if they do, and whether it is in the commands' `/tmp` or home.
    fn shared_place(&self, path: &Path, wanted: Reach) -> Option<(String, bool)> {
        let rule =
            self.view.rule_for(&self.spec, path, wanted).filter(|_| self.settings.rights.tools.contains(Tool::Bash))?;
        let files = self.view.shell_files(&self.spec);
        let is_scratch = path.starts_with(&files.home) || path.parent() == Some(&files.tmp);
        (is_scratch || files.read.iter().any(|top| path.starts_with(top))).then(|| (rule.to_owned(), is_scratch))
    }

    /// The guard judges files that exist. Of one that does not, only the name can be judged.
    fn would_be_secret(&self, path: &Path) -> bool {
        !path.exists() && self.workspace.is_secret_name(path)
    }

    /// Why a path is the agent's to use, if it is.
    fn place(&self, access: &Access) -> Option<String> {
        let mut grants = self.settings.accesses.iter().zip(&self.settings.spellings);
        if let Some((granted, spelling)) = grants.find(|(granted, _)| granted.covers(access)) {
            let line = self.settings.rights.grants.line(&Access::Read(spelling.clone()));
            let line = line.or_else(|| self.settings.profile.line("palier.sockets")).unwrap_or_default();
            return Some(format!("{}:{line} grants {granted}", self.settings.profile.file));
        }
        let inside =
            matches!(access, Access::Read(path) | Access::Write(path) if path.starts_with(self.workspace.path()));
        inside.then(|| "it is in the workspace".to_owned())
    }

    /// The line that would grant `access`, or why none can.
    fn grant(&self, access: &Access) -> Option<String> {
        // A file is usually replaced by a rename, which takes its directory. If that is too much, the file alone must do.
        let directory = match access {
            Access::Write(path) if !path.is_dir() => Some(Access::Write(path.parent()?.into())),
            _ => None,
        };
        let access =
            directory.as_ref().filter(|directory| self.why_not_to_grant(directory).is_none()).unwrap_or(access);
        if let Some(why) = self.why_not_to_grant(access) {
            return Some(why);
        }
        let (key, value) = match access {
            Access::Read(path) => ("read", path.display().to_string()),
            Access::Write(path) => ("write", path.display().to_string()),
            Access::Socket(path) => ("sockets", path.display().to_string()),
            Access::Host(hosts) => ("hosts", hosts.to_string()),
        };
        let first = match access {
            Access::Read(path) | Access::Write(path) if !path.exists() => {
                format!("make {path:?}, since only what exists can be granted, and ")
            }
            _ => String::new(),
        };
        let profile = &self.settings.profile;
        let at = profile.cite(&format!("palier.{key}"));
        let then = match &profile.path {
            None => format!(" (first copy the profile to {})", self.dirs.profile_dirs()[0].display()),
            Some(_) if !profile.origin.is_operators() => ", then run `palier profile trust`".to_owned(),
            Some(_) => String::new(),
        };
        Some(format!("{first}add {key} = [{value:?}] under [palier] at {at}{then}"))
    }

    fn why_not_to_grant(&self, access: &Access) -> Option<String> {
        check_grant(self.dirs, self.settings.config.listen.as_ref(), access).err().or_else(|| {
            let (Access::Read(path) | Access::Write(path)) = access else { return None };
            palier_toolchains::exposes_credentials(&self.settings.homes, &self.settings.env, path)
                .then(|| format!("{path:?} may hold credentials, so do this step yourself, or grant less than that"))
        })
    }

    /// The answer for an access that the profile does not give to commands.
    fn beyond_profile(&self, access: &Access, rule: &str) -> Explanation {
        match self.saved.iter().find(|scope| matches!(scope, Scope::Access(granted) if granted.covers(access))) {
            Some(scope) => says(Tool::Bash, "allowed", format!("a saved grant allows {scope}"), None),
            None => says(Tool::Bash, "denied", rule, self.grant(access)),
        }
    }

    fn in_shell(&self, explain: impl FnOnce() -> Explanation) -> Explanation {
        lacking(&self.settings, Tool::Bash).unwrap_or_else(explain)
    }

    fn shell_path(&self, path: &Path, wanted: Reach) -> Explanation {
        let access = if wanted == Reach::Read { Access::Read(path.into()) } else { Access::Write(path.into()) };
        let Some(rule) = self.view.rule_for(&self.spec, path, wanted) else {
            return match path.starts_with(self.workspace.path()) {
                true => says(
                    Tool::Bash,
                    "denied",
                    "the workspace is read-only",
                    Some(format!("edit {}", self.settings.profile.cite("palier.workspace"))),
                ),
                false => self.beyond_profile(&access, "it is not among the places that commands are given"),
            };
        };
        let mut index = Index::new(&self.workspace).for_guarding(self.guarding);
        let masks = index.refresh().1;
        let is_protected = |all: Protected| all.role(path, Kind::File, &sys::may_be_file).is_some();
        if wanted == Reach::Write && Protected::new(masks.supervised.clone()).is_ok_and(is_protected) {
            if self.guarding == Guarding::Supervisor {
                return says(Tool::Bash, "asks", HELD, None);
            } else if !path.exists() {
                let rule = "it would be a protected file, and be set aside when the command ends";
                return says(Tool::Bash, "denied", rule, None);
            }
        }
        let among = |masks: &[PathBuf]| masks.iter().any(|mask| path.starts_with(mask));
        let guarded = if among(&masks.hidden) || (wanted == Reach::Read && self.would_be_secret(path)) {
            Some(("a secret", "secrets"))
        } else {
            (wanted == Reach::Write && among(&masks.read_only)).then_some(("a protected file", "protected-files"))
        };
        match (guarded, self.spec.isolation) {
            (Some((what, _)), Isolation::Namespaces | Isolation::Supervised) => {
                says(Tool::Bash, "denied", format!("it is {what}, which no grant lifts"), None)
            }
            (Some((what, gap)), _) => {
                says(Tool::Bash, "allowed", format!("it is {what}, but this host has the gap `{gap}`"), None)
            }
            (None, _) => says(Tool::Bash, "allowed", self.place(&access).unwrap_or_else(|| rule.to_owned()), None),
        }
    }

    fn command(&self, command: &str, script: &Script) -> Explanation {
        let program = command.split_whitespace().next().unwrap_or_default();
        let on_path = || {
            std::env::split_paths(self.settings.env.get("PATH")?)
                .map(|dir| dir.join(program))
                .find(|path| path.is_file())
        };
        let program = match program.contains('/') {
            true => Some(locate(self.dirs, self.workspace.path(), program)),
            false => on_path().map(|path| real(&path)),
        };
        if let Some(unreadable) =
            program.map(|path| self.shell_path(&path, Reach::Read)).filter(|read| read.verdict == "denied")
        {
            return unreadable;
        }
        let allowlist =
            format!("add it to allowlist under [tools.bash] at {}", self.settings.profile.cite("tools.bash"));
        let call = BashCall::new(command, script);
        match self.settings.rights.decide_bash(call, &self.saved) {
            Decision::Allow { rule } => says(Tool::Bash, "allowed", rule, None),
            Decision::Ask if self.settings.rights.singles_out(call) => {
                let rule = "it matches ask_before or sensitive_patterns, or might match a deny rule";
                says(Tool::Bash, "asks", rule, Some("answer its prompt with \"always, in this workspace\"".to_owned()))
            }
            Decision::Ask => says(Tool::Bash, "asks", "no rule approves it ahead of time", Some(allowlist)),
            Decision::Deny { message } => says(Tool::Bash, "denied", message, None),
        }
    }

    fn socket(&self, path: &Path) -> Explanation {
        let access = Access::Socket(path.into());
        match self.place(&access) {
            None => self.beyond_profile(&access, "commands reach no socket of the host unless it is granted"),
            Some(rule) if self.role().has_unix_sockets(self.spec.abi) => says(Tool::Bash, "allowed", rule, None),
            Some(rule) => says(Tool::Bash, "denied", format!("{rule}, but this host has the gap `unix-sockets`"), None),
        }
    }

    fn host(&self, wanted: &Hosts) -> Explanation {
        let granted = &self.settings.rights.grants.hosts;
        let rule = format!("hosts at {} covers it", self.settings.profile.cite("palier.hosts"));
        if !granted.covers(wanted) {
            self.beyond_profile(&Access::Host(wanted.clone()), "commands reach no host unless it is granted")
        } else if granted.is_open() || self.role().has_proxy() {
            says(Tool::Bash, "allowed", rule, None)
        } else {
            says(
                Tool::Bash,
                "denied",
                format!("{rule}, but this host has the gap `hosts`"),
                Some("hosts = [\"*\"], or allow user namespaces".to_owned()),
            )
        }
    }

    fn role(&self) -> Role {
        Role::Command(self.spec.isolation, self.spec.network)
    }
}
