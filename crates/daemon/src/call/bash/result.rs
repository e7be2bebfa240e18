//! What the model and the audit log are told of a command that has run.

use std::path::Path;

use palier_api::v1;
use palier_launcher::Spec;
use palier_store::{Event, Kind, digest};
use palier_workspace::{Fate, SetAside, name};
use serde_json::{Value, json};

use crate::call::held::record_held;
use crate::call::{Outcome, Stopped};
use crate::history::changes_of;
use crate::session::Session;
use crate::shell::{Command, Finish, Shell, Stop, hints};
use crate::{limits, lock};

/// Takes a command's new output, and adds how it ended if it has.
pub fn report(shell: &Shell, command: &Command, cwd: &Path) -> Outcome<(v1::BashOutput, Vec<String>)> {
    let Spec { limits, workspace, .. } = shell.spec();
    let next_cwd = lock(&shell.cwd).clone();
    output_of(command, &workspace.path, &next_cwd, |finish, stdout, stderr| {
        let facts = hints::facts(limits, "The profile sets that with [palier]", finish);
        let too_large = finish.ending.as_ref().is_ok_and(|ending| ending.variables.too_large);
        let unkept = too_large.then(|| "This command's variables were not kept: they come to over 64 KiB.".to_owned());
        [facts, Vec::from_iter(unkept), hints::guesses(shell, finish, cwd, stdout, stderr)].concat()
    })
}

/// The same wherever it ran. `remark` is given its end, its output and its errors.
pub fn output_of(
    command: &Command,
    workspace: &Path,
    next_cwd: &Path,
    remark: impl FnOnce(&Finish, &str, &str) -> Vec<String>,
) -> Outcome<(v1::BashOutput, Vec<String>)> {
    let finish = command.finish.get();
    let running = finish.is_none();
    let ((stdout, stdout_dropped), (stderr, stderr_dropped)) =
        (lock(&command.stdout).take(running), lock(&command.stderr).take(running));
    let held = finish.and_then(|finish| finish.effects.held.as_ref());
    let mut notes = finish.map(|finish| remark(finish, &stdout, &stderr)).unwrap_or_default();
    notes.extend(held.map(|held| held.note(workspace)));
    let exit_code = match finish.map(|finish| &finish.ending) {
        Some(Err(why)) => return Err(Stopped::error(format!("{why}\n{}", notes.join("\n")).trim_end())),
        Some(Ok(ending)) => Some(ending.code),
        None => None,
    };
    let dropped_bytes = stdout_dropped + stderr_dropped;
    let deltas = finish.map(|finish| &finish.effects.deltas[..]).unwrap_or_default();
    let (changes, more_changes) = changes_of(workspace, deltas, limits::RESULT_CHANGES);
    let mut output = v1::BashOutput {
        stdout,
        stderr,
        exit_code,
        timed_out: finish.is_some_and(|finish| matches!(finish.stop, Some(Stop::Timeout(_)))),
        truncated: dropped_bytes > 0,
        dropped_bytes,
        changes,
        more_changes,
        running,
        cwd: name::escape(next_cwd),
        ..v1::BashOutput::default()
    };
    held.iter().for_each(|held| crate::history::list_held(held, &mut output, workspace));
    Ok((output, notes))
}

/// The model is told what was held or set aside, but the operator must not depend on the model to hear of it.
pub fn record_guarded(session: &Session, command: &Command, call: &Event) {
    let record = |subject: String, outcome: &str, by: &str| {
        let event = Event { kind: Kind::Report, subject, outcome: outcome.into(), by: by.into(), ..call.clone() };
        session.journal().audit.record(event);
    };
    command
        .finish
        .get()
        .iter()
        .flat_map(|finish| &finish.effects.held)
        .for_each(|held| record_held(session, held, call));
    match command.finish.get().map(|finish| &finish.effects.set_aside) {
        Some(Ok(set_aside)) => {
            for SetAside { path, fate } in set_aside {
                let outcome = if matches!(fate, Fate::Stuck(_)) { "error" } else { "set_aside" };
                let why = if matches!(fate, Fate::PutBack(_)) {
                    "it is a protected file"
                } else {
                    "it is a new protected file"
                };
                record(name::escape(path), outcome, why);
            }
        }
        Some(Err(why)) => record("new protected files could not be looked for".to_owned(), "error", why),
        None => {}
    }
}

pub fn summarize(output: &v1::BashOutput) -> Value {
    json!({
        "exit_code": output.exit_code,
        "timed_out": output.timed_out,
        "job_id": output.job_id,
        "changes": output.changes.len() as u64 + output.more_changes,
        "stdout": digest(&output.stdout),
        "stderr": digest(&output.stderr),
    })
}
