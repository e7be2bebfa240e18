//! Running a command on a copy of the workspace, and applying what it changed there.

mod differences;
mod trees;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use palier_api::v1::tool_result::Output;
use palier_api::v1::{self, ErrorCode, Status, call_event};
use palier_policy::Decision;
use palier_store::undo::{Head, Phase, Request as Ask, Set, SetId};
use palier_types::{Delta, Deltas, name, words};
use palier_workspace::outputs::Action;
use palier_workspace::{names, sys::Kind};
use rustix::fs::statvfs;
use serde_json::json;

use self::differences::{left_behind, unappliable};
use self::trees::Scratch;
use super::bash::Request;
use super::context::Call;
use crate::command::Command;
use crate::executor::CommandSpec;
use crate::history::{History, How, Replay, changes_of, describe};
use crate::limits;
use crate::outcome::{Done, Outcome, Stopped};
use crate::previews::Outputs;

/// A command that has run on a copy.
struct Preview {
    output: v1::BashOutput,
    notes: Vec<String>,
    /// What it changed, which is pending in the store.
    set: Option<Set>,
    deltas: Deltas,
    /// Its layers, unless they have gone with the set.
    scratch: Scratch,
    command: Command,
    /// Why the real thing might have gone otherwise, as the rest of a sentence.
    difference: Option<String>,
}

/// Why a command is run on a copy.
#[derive(Clone, Copy, PartialEq)]
enum Purpose {
    /// The call asked for it.
    Asked,
    /// So that a person can be asked about its effects.
    Review,
}

impl Call {
    /// Serves a call that has `preview`.
    pub async fn preview(&self, request: &mut Request) -> Outcome {
        let Preview { mut output, mut notes, set, deltas, scratch, difference, .. } =
            self.run_on_copy(request, Purpose::Asked).await?;
        let history = self.executor().host()?.history()?;
        output.preview_id = set.map(|set| set.head.id);
        notes.extend(scratch.unkept(history.workspace()).filter(|_| output.preview_id.is_none()));
        notes.extend(difference.map(|difference| format!("A copy cannot stand in for this command: {difference}.")));
        notes.push(match &output.preview_id {
            None => "This ran on a copy, and there is nothing to apply.".to_owned(),
            Some(id) => format!(
                "This ran on a copy, where it {}. The workspace is untouched. To make those changes, call bash again \
                 with the same command and apply = \"{id}\".",
                history.summary(&deltas).await?
            ),
        });
        Ok(Done { output: Output::Bash(output), note: notes.join("\n") })
    }

    /// Tries a command, and asks about what it changed. If a copy cannot show that, it gives the reason instead.
    pub async fn review_effects(&self, request: &mut Request) -> Outcome<Result<Done, String>> {
        let Preview { mut output, mut notes, set, deltas, scratch, command, difference } =
            self.run_on_copy(request, Purpose::Review).await?;
        let history = self.executor().host()?.history()?;
        if let Some(difference) = difference {
            self.discard(set).await?;
            return Ok(Err(difference));
        }
        if let Some(set) = set {
            let mut approval = self.effects(history, request, &set, deltas).await?;
            let failure = output.exit_code.filter(|code| *code != 0);
            approval.warnings.extend(failure.map(|code| format!("The command failed, with exit code {code}.")));
            // A grant for another call must not pass this one, which a preview before it may have swayed.
            let applied = match self
                .approve(approval, request.proposal(&self.session).await, |_| async { Decision::Ask })
                .await
            {
                Ok(by) => self.apply_set(&set, &by).await,
                Err(stopped) => Err(stopped),
            };
            // Where nobody has said no, the operator can still say yes.
            let Replay { outcome, notes: more, held } = match applied {
                Err(stopped) if stopped.status != Status::Declined && !self.cancelled.is_cancelled() => {
                    let message = format!(
                        "{} The user can still have its changes with `palier apply {}`.",
                        stopped.message, self.id
                    );
                    return Err(Stopped { message, ..stopped });
                }
                applied => self.discard(Some(set)).await.and(applied)?,
            };
            (output.changes, output.more_changes) =
                changes_of(history.workspace(), &outcome.deltas, limits::RESULT_CHANGES);
            notes.extend(more);
            self.offer_applied(held, &mut output, &mut notes).await;
        } else if !scratch.layers.trees.is_empty() {
            self.commit("build outputs, caches and /tmp, which need no approval").await?;
            let handles = self.executor().host()?.shell()?.scratch.get();
            let kept = Outputs::process(history, &scratch.layers, Some(handles.tmp()), Action::Keep).await?;
            notes.extend(kept.losses(history.workspace()));
        }
        self.executor().continue_from(&command, &request.spec);
        output.cwd = name::escape(&self.executor().cwd());
        Ok(Ok(Done { output: Output::Bash(output), note: notes.join("\n") }))
    }

    /// Serves a call that has `apply`. It needs the yes that its command would.
    pub async fn apply(&self, request: &Request, decision: Option<String>) -> Outcome {
        let (history, id) = (self.executor().host()?.history()?, request.arguments.apply().to_owned());
        let store = &self.executor().host()?.store;
        let found = match store
            .ask(|reply| Ask::Named(id.clone(), reply))
            .await?
            .into_iter()
            .find(|set| set.head.id == id && set.phase == Phase::Pending)
        {
            Some(set) => Some((store.ask(|reply| Ask::Unspent(vec![set.number], reply)).await?, set)),
            None => None,
        };
        let Some((deltas, set)) =
            found.filter(|(deltas, set)| !deltas.is_empty() && set.head.workspace == history.workspace())
        else {
            return Err(Stopped::error(
                ErrorCode::NotFound,
                "`apply` names no preview of this workspace that waits to be applied.",
            ));
        };
        if set.head.seal != seal(&request.arguments) {
            return Err(Stopped::invalid(
                "`apply` needs the very `command`, `stdin`, `cwd` and `env` that were previewed.",
            ));
        }
        let by = match decision {
            Some(rule) => rule,
            None => self.ask_about(request, self.effects(history, request, &set, deltas).await?).await?,
        };
        let Replay { outcome, mut notes, held } = self.apply_set(&set, &by).await?;
        let summary = history.summary(&outcome.deltas).await.unwrap_or_else(|_| words::summary(&outcome.deltas));
        notes.insert(0, format!("Applied: it {summary}. The command did not run again."));
        let (changes, more_changes) = changes_of(history.workspace(), &outcome.deltas, limits::RESULT_CHANGES);
        let cwd = name::escape(&request.spec.cwd);
        let mut output = v1::BashOutput { exit_code: Some(0), changes, more_changes, cwd, ..v1::BashOutput::default() };
        self.offer_applied(held, &mut output, &mut notes).await;
        Ok(Done { output: Output::Bash(output), note: notes.join("\n") })
    }

    async fn apply_set(&self, set: &Set, by: &str) -> Outcome<Replay> {
        self.commit(by).await?;
        let history = self.executor().host()?.history()?;
        let shell = self.executor().host()?.shell()?;
        let (workspace, sets) = ((history, shell.index(&[])?), (&*set.head.id, vec![set.number]));
        let handles = shell.scratch.get();
        let replay = self
            .executor()
            .host()?
            .previews
            .apply(workspace, self.head(), sets, Some(handles.tmp()), &How::default())
            .await?;
        let conflicts = replay.outcome.conflicts.iter().map(|path| words::path(history.workspace(), path));
        match words::some_of(conflicts) {
            _ if let Some(objection) = replay.outcome.objection() => {
                Err(Stopped::error(ErrorCode::Conflict, format!("Nothing was applied. {objection}")))
            }
            Some(paths) => Err(Stopped::error(
                ErrorCode::Conflict,
                format!("Nothing was applied, because of changes to {paths} since the command began. Run it again."),
            )),
            None if replay.outcome.deltas.is_empty() && replay.held.is_none() => {
                let notes = replay.notes.join(" ");
                Err(Stopped::error(
                    ErrorCode::Conflict,
                    format!("Nothing was applied: the changes were dropped, or are there already. {notes}").trim_end(),
                ))
            }
            None if !replay.outcome.failed.is_empty() => Err(Stopped::error(
                ErrorCode::Failed,
                format!("The changes were applied only in part. {}", replay.notes.join(" ")),
            )),
            None => Ok(replay),
        }
    }

    /// The prompt for a set of changes.
    async fn effects(&self, history: &History, request: &Request, set: &Set, deltas: Deltas) -> Outcome<v1::Approval> {
        let mut effects = describe(set, &deltas, limits::RESULT_CHANGES);
        effects.summary = history.summary(&deltas).await?;
        let is_protected = |delta: &Delta| delta.path.ancestors().any(|part| names::is_protected(part, Kind::Dir));
        let planted = words::some_of(
            deltas.iter().filter(is_protected).map(|delta| words::path(history.workspace(), &delta.path)),
        );
        let mut approval =
            super::approval::showing(effects.summary.clone(), history.diff(deltas, limits::PROMPT_DIFF_BYTES).await?);
        approval.warnings.extend(set.notes.iter().cloned().chain(request.variables()));
        approval.warnings.extend(planted.map(|paths| {
            format!("What it chose for these protected files will be held, and asked about by itself: {paths}.")
        }));
        let bash = Some(v1::BashArgs { apply: None, ..request.arguments.clone() });
        Ok(v1::Approval { bash, cwd: name::escape(&request.spec.cwd), effects: Some(effects), ..approval })
    }

    async fn discard(&self, set: Option<Set>) -> Outcome<()> {
        let Some(set) = set else { return Ok(()) };
        self.executor().host()?.store.ask(|reply| Ask::Discard(set.number, reply)).await?;
        Ok(self.executor().host()?.previews.collect_layers().await?)
    }

    async fn run_on_copy(&self, request: &mut Request, purpose: Purpose) -> Outcome<Preview> {
        let host = self.executor().host()?;
        let (shell, history) = (host.shell()?, host.history()?);
        if let Some(why) = shell.why_no_previews(history).await {
            return Err(Stopped::error(
                ErrorCode::Unsupported,
                format!("Nothing was run: there are no previews here, since {why}."),
            ));
        }
        self.commit("a preview, which changes nothing").await?;
        let mut scratch = Scratch::new(history.layers().join(&self.id));
        let spec = CommandSpec { extra: self.extra_access(None).await?, ..request.spec.clone() };
        let started = host.start_preview(spec.clone(), scratch.layers.dir.clone()).await?;
        self.announce(call_event::Kind::Started(v1::CallStarted {})).await;
        let command = Command::new(self.cancelled.child_token(), request.reader(), request.output);
        let filled = {
            let mut run =
                std::pin::pin!(host.run_command(started, &command, request.io(self.events.as_ref(), &self.cancelled)));
            tokio::select! {
                () = &mut run => false,
                () = fills(history.layers(), shell.spec().limits.tmp) => {
                    command.stop.cancel();
                    run.await;
                    true
                }
            }
        };
        let (mut output, mut notes) = self.report(&command, &request.spec).await?;
        if self.cancelled.is_cancelled() {
            return Err(Stopped::cancelled());
        }
        if filled {
            let difference = Some("it wrote more than a copy has room for, and was ended".to_owned());
            return Ok(Preview { output, notes, set: None, deltas: Deltas::default(), scratch, command, difference });
        }

        let seal = if purpose == Purpose::Asked { seal(&request.arguments) } else { String::new() };
        let head = Head { seal, ..self.head() };
        let unkept = |error| Stopped::error(ErrorCode::Failed, format!("Its changes could not be kept: {error}."));
        let (dir, began) = (scratch.layers.dir.clone(), scratch.layers.began);
        let (scan, number) = history.scan_layers(head.clone(), dir, began, &self.cancelled).await.map_err(unkept)?;
        let outputs = match scratch.inspect(history, shell, &scan).await {
            Ok(outputs) => outputs,
            Err(error) => {
                number.into_iter().for_each(|set| host.store.tell(|reply| Ask::Discard(set, reply)));
                return Err(unkept(error));
            }
        };
        let remarks = left_behind(history.workspace(), &scan, &outputs);
        notes.extend_from_slice(&remarks);
        let (set, deltas) = self.store_preview(history, head, number, &outputs, remarks).await?;
        (output.changes, output.more_changes) = changes_of(history.workspace(), &deltas, limits::RESULT_CHANGES);
        if let Some(why) = unappliable(history.workspace(), &deltas.sorted(), &scan, &outputs) {
            self.discard(set).await?;
            return Ok(Preview { output, notes, set: None, deltas, scratch, command, difference: Some(why) });
        }
        if set.is_some()
            && !scratch.layers.trees.is_empty()
            && let Err(error) = self.executor().host()?.previews.store_layers(&self.id, &scratch.layers).await
        {
            return self.discard(set).await.and(Err(unkept(error)));
        }
        let reached = command.ending().map(|ending| ending.reached).unwrap_or_default();
        let difference = differences::missing_access(&self.session, shell, &spec, reached, &output);
        Ok(Preview { output, notes, set, deltas, scratch, command, difference })
    }

    /// Adds a preview's installs to its set, and closes that as pending.
    async fn store_preview(
        &self,
        history: &Arc<History>,
        head: Head,
        number: Option<SetId>,
        outputs: &Outputs,
        mut notes: Vec<String>,
    ) -> Outcome<(Option<Set>, Deltas)> {
        let workspace = history.workspace().to_owned();
        let installs = outputs.installs();
        if number.is_none() && installs.is_empty() {
            return Ok((None, Deltas::default()));
        }
        notes.extend(outputs.contents(&workspace));
        notes.iter_mut().for_each(|note| self.redact(note));
        Ok(self.executor().host()?.store.ask(|reply| Ask::FinishPreview(head, number, installs, notes, reply)).await?)
    }
}

/// What ties a preview to the command that made it.
fn seal(arguments: &v1::BashArgs) -> String {
    let mut parts = vec![arguments.command.as_bytes(), arguments.input().unwrap_or_default()];
    let setting = json!([arguments.cwd, arguments.env]).to_string();
    // Only if they are given, so that a preview which an earlier version has stored can still be applied.
    parts.extend((arguments.cwd.is_some() || !arguments.env.is_empty()).then_some(setting.as_bytes()));
    palier_store::digest(parts.join(&0)).to_string()
}

/// Returns once the disk under `dir` has lost `most` bytes, or half of what it had. Nobody has approved this command.
async fn fills(dir: PathBuf, most: u64) {
    let free = || statvfs(&dir).map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize));
    let at_first = free();
    while at_first.saturating_sub(free()) <= most.min(at_first / 2) {
        tokio::time::sleep(Duration::from_millis(250)).await;
    }
}
