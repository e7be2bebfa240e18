//! What a command gets beyond its profile, and what a person should know before they let it run.

use std::path::PathBuf;

use palier_api::v1;
use palier_launcher::Reach;
use palier_policy::{Access, Hosts, Scope};
use palier_sandbox::Isolation;
use palier_types::{Why, name, words};
use palier_workers::recorder::LeftOut;

use super::{Call, Outcome, Stopped};
use crate::session::check_grant;
use crate::shell::Shell;

impl Call {
    /// What a command gets beyond its profile. A parent's grants reach a subagent only when it asks for them.
    pub(super) fn extra_access(&self, requested: Option<Access>) -> Vec<Access> {
        let granted = self
            .session
            .own_scopes()
            .into_iter()
            .filter_map(|scope| if let Scope::Access(access) = scope { Some(access) } else { None });
        // A grant can outlive its path, and must not follow a link that has taken its place.
        let is_there = |access: &Access| match access {
            Access::Read(path) | Access::Write(path) | Access::Socket(path) => {
                path.canonicalize().is_ok_and(|real| real == *path)
            }
            Access::Host(_) => true,
        };
        granted.filter(is_there).chain(requested).collect()
    }

    /// The paths outside the workspace that a command with `extra` can write. No checkpoint covers them.
    pub(super) fn unrecorded(&self, shell: &Shell, extra: &[Access]) -> Vec<PathBuf> {
        let granted = shell.spec().grants.iter().filter(|grant| grant.reach == Reach::Write).map(|grant| &grant.path);
        let asked = extra.iter().filter_map(|access| if let Access::Write(path) = access { Some(path) } else { None });
        granted.chain(asked).filter(|path| !path.starts_with(&self.session.rights.workspace)).cloned().collect()
    }

    /// What a command could do that no undo takes back.
    pub(super) fn lasting_effects(&self, shell: &Shell, requested: Option<&Access>) -> Vec<String> {
        let grants = &self.session.rights.grants;
        let from_profile = (!grants.hosts.is_empty()).then(|| Access::Host(grants.hosts.clone()));
        let from_profile =
            from_profile.into_iter().chain(grants.sockets.iter().map(|socket| Access::Socket(socket.value.clone())));
        let all = from_profile.chain(self.extra_access(requested.cloned()));
        let outward = all.filter(|access| matches!(access, Access::Host(_) | Access::Socket(_)));
        // A long list of registries would push the command itself out of a small dialog.
        let brief = |access: Access| match &access {
            Access::Host(hosts) if *hosts == grants.hosts && !hosts.is_open() && hosts.patterns().len() > 4 => {
                format!("connecting to the session's {} hosts", hosts.patterns().len())
            }
            _ => access.to_string(),
        };
        let outward = outward
            .map(brief)
            .map(|what| format!("This command has a grant for {what}. What it does there may be irreversible."));

        let workspace = &self.session.rights.workspace;
        let left_out = self.session.history.iter().flat_map(|history| history.left_out().to_vec());
        let can_change =
            |why| why != Why::Special && (why != Why::Secret || shell.spec().isolation == Isolation::LandlockOnly);
        let mut left_out: Vec<_> = left_out.filter(|LeftOut(_, why)| can_change(*why)).collect();
        // What cannot be had back at all comes first.
        left_out.sort_by_key(|LeftOut(path, why)| (*why == Why::Rebuildable, path.iter().count()));
        let left_out = left_out.iter().map(|LeftOut(path, why)| format!("{} ({why})", words::path(workspace, path)));
        let grants = self.unrecorded(shell, &self.extra_access(requested.cloned()));
        let grants = grants.iter().map(|path| format!("{} (outside the workspace)", words::path(workspace, path)));
        outward
            .chain(words::some_of(grants.chain(left_out)).map(|list| format!("Undo does not cover {list}.")))
            .collect()
    }

    pub(super) fn resolve_access(&self, shell: &Shell, request: &v1::AccessRequest) -> Outcome<Access> {
        let path = |field: &str, text: &str| {
            let home = shell.spec().client_env.get("HOME").filter(|_| text == "~" || text.starts_with("~/"));
            let spelled = name::unescape(&home.map_or_else(|| text.to_owned(), |home| format!("{home}{}", &text[1..])));
            (self.session.rights.workspace.join(spelled).canonicalize()).map_err(|error| {
                Stopped::error(format!("`access.{field}` cannot be granted: {error}. Name a path that exists."))
            })
        };
        let access = match (&request.read, &request.write, &request.host, &request.socket) {
            _ if request.reason.trim().is_empty() => {
                return Err(Stopped::error("`access.reason` must say why the command needs it."));
            }
            (Some(read), None, None, None) => Access::Read(path("read", read)?),
            (None, Some(write), None, None) => Access::Write(path("write", write)?),
            (None, None, None, Some(socket)) => Access::Socket(path("socket", socket)?),
            (None, None, Some(host), None) => {
                Access::Host(Hosts::parse([host]).map_err(|error| Stopped::error(format!("`access.host`: {error}")))?)
            }
            _ => return Err(Stopped::error("`access` needs exactly one of `read`, `write`, `host` and `socket`.")),
        };
        let refusal = match &access {
            _ if self.session.rights.grants.covers(&access) => None,
            Access::Host(hosts) if hosts.is_open() => {
                Some("only a profile can open the whole network. Name one host".to_owned())
            }
            Access::Host(_) if !shell.has_private_network() => {
                Some("without namespaces, one host cannot be told from another".to_owned())
            }
            Access::Socket(_) if self.session.description.gaps.iter().any(|gap| gap.name == "unix-sockets") => {
                Some("commands cannot use Unix sockets on this host".to_owned())
            }
            _ => check_grant(&self.daemon.dirs, &access).err(),
        };
        match refusal {
            Some(why) => Err(self.refuse(v1::Status::Denied, "Palier", format!("Nothing was run: {why}."))),
            None => Ok(access),
        }
    }
}
