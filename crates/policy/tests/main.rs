//! The policy, tested through its public interface.

mod catalog;
mod commands;
mod config;
mod decisions;
mod everyday;
mod files;
mod hosts;
mod prefixes;
mod profiles;
mod properties;
mod rights;
mod stand_ins;

use std::path::Path;

use palier_policy::{BashCall, Config, Context, Decision, Dirs, Env, Origin, Profile, ResolveError, Rights, Tool};

const WORKSPACE: &str = "/projects/app";

/// A decision without its words.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Deny,
    Ask,
    Allow,
}

fn verdict(decision: Decision) -> Verdict {
    match decision {
        Decision::Allow { .. } => Verdict::Allow,
        Decision::Ask => Verdict::Ask,
        Decision::Deny { .. } => Verdict::Deny,
    }
}

fn env() -> Env {
    let vars = [("HOME", "/users/me"), ("SSH_AUTH_SOCK", "/run/agent.sock"), ("AWS_KEY", "k"), ("AWS_REGION", "r")];
    vars.into_iter().map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
}

fn parse(origin: Origin, text: &str) -> Profile {
    Profile::parse("agent", origin, Some("agent.toml".into()), text.as_bytes()).unwrap()
}

fn refusal(text: &str) -> String {
    Profile::parse("agent", Origin::Operator, Some("agent.toml".into()), text.as_bytes()).expect_err(text).to_string()
}

fn resolve(profile: &Profile, config: &Config, parent: Option<&Rights>) -> Result<Rights, ResolveError> {
    Rights::resolve(profile, Context { config, workspace: Path::new(WORKSPACE), env: &env(), parent })
}

fn operators(text: &str) -> Rights {
    resolve(&parse(Origin::Operator, text), &Config::default(), None).unwrap()
}

fn untrusted(text: &str) -> Rights {
    resolve(&parse(Origin::Untrusted, text), &Config::default(), None).unwrap()
}

fn child(parent: &Rights, text: &str) -> Rights {
    resolve(&parse(Origin::Operator, text), &Config::default(), Some(parent)).unwrap()
}

fn file(rights: &Rights, tool: Tool, path: &str) -> Verdict {
    verdict(rights.decide_file(tool, Path::new(path), &[]))
}

/// A call of `command`, with what the parser finds in it.
fn parsed(command: &str) -> BashCall<'_> {
    BashCall::new(command, Box::leak(Box::new(palier_parser::parse(command))))
}

fn bash(rights: &Rights, command: &str) -> Verdict {
    verdict(rights.decide_bash(parsed(command), &[]))
}

fn warns(rights: &Rights, text: &str) -> bool {
    rights.warnings.iter().any(|warning| warning.contains(text))
}

/// Palier's directories, all beneath `root`.
fn dirs(root: &Path) -> Dirs {
    Dirs::from_vars(|name| match name {
        "HOME" => Some(root.join("home").into()),
        "XDG_RUNTIME_DIR" => Some(root.join("run").into()),
        _ => None,
    })
    .unwrap()
}

fn write(path: &Path, text: &str) {
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(path, text).unwrap();
}
