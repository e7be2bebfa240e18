//! Where a run on a copy differs from the real thing.

use std::path::Path;

use palier_api::v1;
use palier_policy::Access;
use palier_supervisor::monitor::Reached;
use palier_types::{Delta, State, Why, words};
use palier_workspace::undo::{LayerScan, MAX_LAYER_BYTES};

use crate::executor::CommandSpec;
use crate::previews::Outputs;
use crate::session::Session;
use crate::shell::Shell;

/// Whether the command wanted something that a preview lacks. Only the network says so for certain.
pub fn missing_access(
    session: &Session,
    shell: &Shell,
    CommandSpec { command, extra, .. }: &CommandSpec,
    reached: Reached,
    output: &v1::BashOutput,
) -> Option<String> {
    let grants = &session.rights.grants;

    let has_hosts = !grants.hosts.is_empty() || extra.iter().any(|access| matches!(access, Access::Host(_)));
    let has_job = session.executor.jobs.any_running();
    if reached == Reached::Out || reached == Reached::Loopback && (has_hosts || has_job) {
        return Some("it reached for a host or a socket".to_owned());
    }
    let failure = if output.exit_code == Some(0) { "" } else { &output.stdout };
    let errors = [&*output.stderr, failure];
    let mentions = |text: &str| command.contains(text) || errors.iter().any(|said| said.contains(text));
    let mentions_path = |path: &Path| {
        let from_home = shell.spec().homes.iter().filter_map(|home| path.strip_prefix(home).ok());
        mentions(&path.to_string_lossy()) || from_home.into_iter().any(|rest| mentions(&format!("/{}", rest.display())))
    };
    let extra_paths = extra.iter().filter_map(|access| match access {
        Access::Read(path) | Access::Write(path) | Access::Socket(path) => Some(path),
        Access::Host(_) => None,
    });
    let paths =
        shell.spec().grants.iter().map(|grant| &grant.path).chain(&shell.spec().grant_spellings).chain(extra_paths);
    let mut variables = grants.env_from.iter().flat_map(|from| &from.names);
    if let Some(path) =
        paths.filter(|path| !path.starts_with(&shell.spec().workspace.path)).find(|path| mentions_path(path))
    {
        Some(format!("it seems to use the granted path {path:?}"))
    } else if let Some(variable) = variables.find(|variable| mentions(variable)) {
        Some(format!("it seems to use the secret {variable}"))
    } else {
        let symptoms = ["cross-device link", "EXDEV", "Value too large for defined data type"];
        let is_overlay = errors.iter().any(|said| symptoms.iter().any(|symptom| said.contains(symptom)));
        is_overlay.then(|| "it did something that a copy cannot, such as renaming a directory".to_owned())
    }
}

/// Why applying `deltas` would not do what the command did, if it would not.
pub fn unappliable(workspace: &Path, deltas: &[Delta], scan: &LayerScan, outputs: &Outputs) -> Option<String> {
    if scan.is_too_large {
        return Some(format!("it changed more than {} MiB, which is too much to keep", MAX_LAYER_BYTES >> 20));
    }
    if let Some(list) = outputs.failure(workspace) {
        return Some(format!("what it wrote in {list} cannot be kept"));
    }
    let gone = deltas.iter().filter(|delta| delta.new == State::Absent && !scan.outputs.is_empty());
    if let Some(gone) = words::left_out(workspace, gone.filter_map(|delta| Some((&*delta.path, delta.old.left_out()?))))
    {
        return Some(format!("it may have moved {gone} among its build outputs, which do not always last"));
    }
    let unstored = deltas.iter().filter(|delta| delta.installed().is_none()).filter_map(|delta| {
        let lost = delta.old.left_out().filter(|why| !matches!(why, Why::Rebuildable | Why::TooLarge | Why::Special));
        Some((&*delta.path, delta.new.left_out().or(lost)?))
    });
    Some(format!("its changes to {} are not stored, so they cannot be applied", words::left_out(workspace, unstored)?))
}

/// Says what the command did that will not last.
pub fn left_behind(workspace: &Path, scan: &LayerScan, outputs: &Outputs) -> Vec<String> {
    let index = scan.refreshed_index.then(|| "Its refresh of git's index stays out of the workspace.".to_owned());
    let times = scan.touched.then(|| "The new times of files that it only touched stay out.".to_owned());
    outputs.refusals(workspace).into_iter().chain(index).chain(times).collect()
}
