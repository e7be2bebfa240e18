//! What a remote client may ask for when it opens a session. It is less than the operator, so it grants nothing.

use std::ffi::OsStr;
use std::fs::DirBuilder;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;

use palier_api::v1::{self, open_session_request::Profile};
use palier_policy::{Listen, normalize, real};
use tonic::Status;

/// Refuses what would count as the operator's word, and takes out the environment. Returns a warning if it had one.
pub fn restrict(listen: &Listen, request: &mut v1::OpenSessionRequest) -> Result<Option<String>, Status> {
    // Every field is named, so that a new one cannot be added without a decision here.
    let v1::OpenSessionRequest {
        profile,
        environment,
        parent_id,
        allow_hosts,
        allow_read,
        allow_write,
        wrap,
        workspace: _,
        empty_workspace: _,
        labels: _,
        idle_timeout_seconds: _,
        max_output_bytes: _,
    } = request;
    let refusal = |what: &str| Status::permission_denied(format!("a remote client cannot {what}"));
    if [allow_hosts, allow_read, allow_write].iter().any(|list| !list.is_empty()) {
        return Err(refusal("allow more hosts or paths: only the daemon's profiles grant"));
    }
    // A subagent never has more than its parent, whatever its profile.
    let listed = listen.profiles.as_ref().filter(|_| parent_id.is_empty());
    match (profile, listed) {
        _ if wrap.is_some() => Err(refusal("wrap a program")),
        (Some(Profile::ProfilePath(_)), _) => Err(refusal("give a profile's path: name one of the daemon's profiles")),
        (Some(Profile::ProfileName(name)), Some(listed)) if listed.contains(name) => Ok(()),
        (_, Some(listed)) => Err(refusal(&format!("use that profile here. It can name one of: {}", listed.join(", ")))),
        (_, None) => Ok(()),
    }?;
    let had_any = !std::mem::take(environment).is_empty();
    Ok(had_any.then(|| "a remote client's environment is not used. The bash tool's `env` sets variables".to_owned()))
}

/// Refuses a workspace that is not spelled as one beneath `workspaces`, before anything can tell whether it exists.
/// A missing one is made, if it lies directly there. Says whether it was.
pub fn prepare_workspace(listen: &Listen, spelling: &Path, empties: &Path) -> Result<bool, Status> {
    let is_beneath = |root: &Path| spelling.starts_with(root) || spelling.starts_with(real(root));
    if normalize(spelling) != spelling || !listen.workspaces.iter().any(|root| is_beneath(root)) {
        return Err(outside(listen, spelling));
    }
    check_workspace(listen, &real(spelling), spelling, empties)?;
    // Deeper down, an agent could have swapped a parent for a link.
    let is_child = listen.workspaces.iter().any(|root| spelling.parent() == Some(root));
    Ok(is_child && DirBuilder::new().mode(0o700).create(spelling).is_ok())
}

/// Refuses a canonical `workspace` that is not beneath `workspaces`, or is among the `empties` of other sessions.
pub fn check_workspace(listen: &Listen, workspace: &Path, spelling: &Path, empties: &Path) -> Result<(), Status> {
    let rest = listen.workspaces.iter().filter_map(|root| workspace.strip_prefix(real(root)).ok());
    let rest = rest.min_by_key(|rest| rest.as_os_str().len());
    let rest = rest.filter(|_| !workspace.starts_with(empties) && !empties.starts_with(workspace));
    // Secrets and protected files are known by their names in a workspace. From inside `.git`, a hook has no such name.
    let is_reserved = |name: &&OsStr| name.as_bytes().starts_with(b".") || name.as_bytes().ends_with(b".git");
    match rest.ok_or_else(|| outside(listen, spelling))?.iter().find(is_reserved) {
        Some(name) => Err(Status::permission_denied(format!(
            "a remote client cannot work in {name:?}: names that start with a dot or end in .git can hold protected files"
        ))),
        None => Ok(()),
    }
}

fn outside(listen: &Listen, spelling: &Path) -> Status {
    let named = match listen.workspaces.as_slice() {
        [] => String::new(),
        roots => format!("name a directory beneath {roots:?} on the daemon's machine, or "),
    };
    Status::permission_denied(format!(
        "a remote client cannot work in {:.200?}: {named}ask for an empty workspace",
        spelling.to_string_lossy()
    ))
}
