//! What a command gets beyond its profile, and what a person should know before they let it run.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use palier_api::v1::{self, ErrorCode};
use palier_policy::{Access, Hosts, Scope, normalize};
use palier_sandbox::Isolation;
use palier_types::{Why, name, words};
use palier_workers::workspace::LeftOut;

use super::context::Call;
use crate::outcome::{Outcome, Stopped};
use crate::task::unblock;

impl Call {
    /// What a call's `access` asks for. The agent must not learn from this whether a path exists, so a missing one is
    /// resolved as far as it goes and decided on like any other. [`Self::extra_access`] refuses it after the yes.
    pub async fn resolve_access(&self, request: &v1::AccessRequest) -> Outcome<Access> {
        let shell = self.executor().host()?.shell()?;
        let path = async |text: &str| {
            let home = shell.spec().client_env.get("HOME").filter(|_| text == "~" || text.starts_with("~/"));
            let spelled = name::unescape(&home.map_or_else(|| text.to_owned(), |home| format!("{home}{}", &text[1..])));
            let spelled = self.session.rights.workspace.join(spelled);
            unblock(move || resolve_by_the_letter(&spelled)).await
        };
        let access = match (&request.read, &request.write, &request.host, &request.socket) {
            _ if request.reason.trim().is_empty() => {
                return Err(Stopped::invalid("`access.reason` must say why the command needs it."));
            }
            (Some(read), None, None, None) => Access::Read(path(read).await),
            (None, Some(write), None, None) => Access::Write(path(write).await),
            (None, None, None, Some(socket)) => Access::Socket(path(socket).await),
            (None, None, Some(host), None) => {
                Access::Host(Hosts::parse([host]).map_err(|error| Stopped::invalid(format!("`access.host`: {error}")))?)
            }
            _ => return Err(Stopped::invalid("`access` needs exactly one of `read`, `write`, `host` and `socket`.")),
        };
        let refusal = match &access {
            _ if self.session.rights.grants.covers(&access) => None,
            Access::Host(hosts) if hosts.is_open() => {
                Some("only a profile can open the whole network. Name one host".to_owned())
            }
            Access::Host(_) if !shell.has_proxy() => {
                Some("this host has the gap `hosts`, so one host cannot be told from another".to_owned())
            }
            Access::Socket(_) if self.session.description.gaps.iter().any(|gap| gap.name == "unix-sockets") => {
                Some("commands cannot use Unix sockets on this host".to_owned())
            }
            _ => None,
        };
        // Even if the profile grants it: a path that was missing when the session opened has not been checked.
        match refusal.or_else(|| self.sessions.check_grant(&access).err()) {
            Some(why) => Err(self.refuse(v1::Status::Denied, "Palier", format!("Nothing was run: {why}."))),
            None => Ok(access),
        }
    }

    /// What a command gets beyond its profile: the session's own grants, and what was `allowed` for this command. A
    /// parent's grants reach a subagent only when it asks for them.
    pub async fn extra_access(&self, allowed: Option<Access>) -> Outcome<Vec<Access>> {
        let access = |scope| if let Scope::Access(access) = scope { Some(access) } else { None };
        let mut granted: Vec<_> = self.session.own_scopes().into_iter().filter_map(access).collect();
        if granted.is_empty() && allowed.is_none() {
            return Ok(granted);
        }
        let sessions = Arc::clone(&self.sessions);
        unblock(move || {
            if let Some(why) = allowed.as_ref().and_then(why_unusable) {
                return Err(Stopped::error(
                    ErrorCode::NotFound,
                    format!("`access` cannot be granted: {why}. Name a path that exists."),
                ));
            }
            // Palier's own files may have come to lie there since it was granted.
            granted.retain(|access| why_unusable(access).is_none() && sessions.check_grant(access).is_ok());
            Ok(granted.into_iter().chain(allowed).collect())
        })
        .await
    }

    /// Leaves out of `scopes` an access that cannot be granted, which would otherwise take effect once its path exists.
    pub async fn usable_scopes(mut scopes: Vec<Scope>) -> Vec<Scope> {
        let is_usable = |scope: &Scope| !matches!(scope, Scope::Access(access) if why_unusable(access).is_some());
        unblock(move || (scopes.retain(is_usable), scopes).1).await
    }

    /// What a person should know of a command's reach: what it could do that no undo takes back.
    pub async fn access_warnings(&self, requested: Option<&Access>) -> Outcome<Vec<String>> {
        let (host, rights) = (self.executor().host()?, &self.session.rights);
        let (grants, workspace) = (&rights.grants, &rights.workspace);
        let extra = Vec::from_iter(self.extra_access(None).await?.into_iter().chain(requested.cloned()));
        let requested = requested.cloned();
        let unusable = unblock(move || requested.as_ref().and_then(why_unusable)).await;
        let unusable = unusable.map(|why| format!("It asks for a path that cannot be granted now: {why}."));

        let hosts = (!grants.hosts.is_empty()).then(|| Access::Host(grants.hosts.clone()));
        let sockets = grants.sockets.iter().map(|socket| Access::Socket(socket.value.clone()));
        let outward =
            hosts.into_iter().chain(sockets).chain(extra.iter().cloned()).filter_map(|access| match &access {
                // A long list of registries would push the command itself out of a small dialog.
                Access::Host(hosts) if *hosts == grants.hosts && !hosts.is_open() && hosts.patterns().len() > 4 => {
                    Some(format!("connecting to the session's {} hosts", hosts.patterns().len()))
                }
                Access::Host(_) | Access::Socket(_) => Some(access.to_string()),
                Access::Read(_) | Access::Write(_) => None,
            });
        let outward =
            outward.map(|what| format!("This command has a grant for {what}. What it does there may be irreversible."));

        let hides_secrets = host.shell()?.spec().isolation != Isolation::LandlockOnly;
        let mut left_out = host.history()?.left_out().to_vec();
        left_out.retain(|LeftOut(_, why)| *why != Why::Special && !(*why == Why::Secret && hides_secrets));
        // What cannot be had back at all comes first.
        left_out.sort_by_key(|LeftOut(path, why)| (*why == Why::Rebuildable, path.iter().count()));
        let left_out = left_out.iter().map(|LeftOut(path, why)| format!("{} ({why})", words::path(workspace, path)));
        let uncovered = words::some_of(left_out).map(|list| format!("Undo does not cover {list}."));
        Ok(unusable.into_iter().chain(outward).chain(uncovered).collect())
    }
}

/// Follows the links in `path` without revealing what exists. The kernel would follow `..` only out of a directory that
/// is there, and a link in `/proc` only for a live process, and an agent can put either in a link of its own.
fn resolve_by_the_letter(path: &Path) -> PathBuf {
    const MAX_LINKS: usize = 40;
    let mut path = normalize(path);
    for _ in 0..MAX_LINKS {
        let links = path.ancestors().filter(|part| !part.starts_with("/proc"));
        let topmost = Vec::from_iter(links).into_iter().rev().find_map(|part| Some((part, part.read_link().ok()?)));
        let Some((link, text)) = topmost else { break };
        path = normalize(&link.parent().unwrap_or(link).join(text).join(path.strip_prefix(link).unwrap_or(link)));
    }
    path
}

/// A grant can outlive its path, and must not follow a link that has taken its place.
fn why_unusable(access: &Access) -> Option<String> {
    let path: &Path = match access {
        Access::Read(path) | Access::Write(path) | Access::Socket(path) => path,
        Access::Host(_) => return None,
    };
    palier_sandbox::open_exact(path).err().map(|error| error.to_string())
}
