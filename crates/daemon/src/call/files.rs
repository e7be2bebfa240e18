//! A call of a file tool.

use std::fs::File;
use std::time::Duration;

use palier_api::v1::{ApplyPatchArgs, ErrorCode};
use palier_policy::{Action, Decision, Scope, Tool};
use palier_store::{EventOutcome, digest};
use palier_tools::FileCall;
use palier_workspace::{Clearance, Failure, Plan, limits::SCAN_TIME, name};
use serde_json::{Value, json};

use super::approval::showing;
use super::context::Call;
use super::held::PROTECTED;
use crate::executor::FileJob;
use crate::outcome::{Done, Outcome, Stopped};

/// The tools stop by themselves after [`SCAN_TIME`]. This is for a decoder that is stuck in one file.
const READ_TIME: Duration = SCAN_TIME.saturating_mul(2);

/// Each path of a call as it was spelled, with what the call does to it.
type Actions<'a> = [(Action, &'a str)];

impl Call {
    /// `stream` is where an upload comes from, or a download goes.
    pub async fn run_file_tool(&self, call: FileCall, stream: Option<&File>) -> Outcome {
        let mut call = self.executor().expand(call)?;
        call.validate()?;
        if let FileCall::ReadFile(read) = &mut call {
            read.max_output_bytes = self.session.output_limit(read.max_output_bytes);
        }
        let actions = Vec::from_iter(call.paths().into_iter().map(|(_, path)| (call.tool().into(), path)));
        self.run_actions(FileJob { call: &call, stream }, &actions).await
    }

    /// A patch's paths are in its text, which the parser reads. They are logged and judged like any others.
    pub async fn apply_patch(&mut self, arguments: ApplyPatchArgs) -> Outcome {
        let (tool, detail) = (Tool::ApplyPatch, json!({ "patch": digest(&arguments.patch) }));
        let (patch, call) = (arguments.patch.clone(), FileCall::ApplyPatch(arguments));
        let parsed = match call.validate() {
            Ok(()) => self.unless_cancelled(self.session.parser.patch(patch)).await.flatten(),
            Err(invalid) => Err(invalid.into()),
        };
        let mut paths = Vec::from_iter(parsed.iter().flatten().map(|(_, path)| path.as_str()));
        paths.dedup();
        self.begin(tool, &paths.join(", "), detail)?;
        let parsed = parsed?;
        let actions = Vec::from_iter(parsed.iter().map(|(like, path)| (Action { tool, like: *like }, path.as_str())));
        parsed.iter().filter(|(like, _)| like.is_destructive()).try_for_each(|(like, _)| self.require(*like))?;
        self.run_actions(FileJob { call: &call, stream: None }, &actions).await
    }

    async fn run_actions(&self, job: FileJob<'_>, actions: &Actions<'_>) -> Outcome {
        let mut done = self.decide_and_run(job, actions).await?;
        let written = match job.call {
            FileCall::WriteFile(write) => &write.content,
            FileCall::EditFile(edit) => &edit.new_string,
            FileCall::ApplyPatch(patch) => &patch.patch,
            _ => "",
        };
        if let Some(mark) = self.executor().redactor.mark_in(written) {
            let note = format!(
                "{} This wrote {mark}, which stands for a hidden value in a command's output. If that text was copied \
                 from there, the file now lacks the value: read_file shows a file as it is.",
                done.note
            );
            done.note = note.trim_start().to_owned();
        }
        Ok(done)
    }

    async fn decide_and_run(&self, job: FileJob<'_>, actions: &Actions<'_>) -> Outcome {
        let scopes = self.session.scopes();
        if let Some(rule) = self.check(self.decide_on(actions, &scopes))? {
            // The rule went by the path's spelling. The worker applies the rules again to what the path really names.
            let is_standing = self.session.rights.remember && are_granted(actions, &scopes);
            let clearance = if is_standing { Clearance::Session } else { Clearance::Rule };
            match self.carry_out(job, clearance, &rule).await? {
                Err(Failure::NeedsApproval) => {}
                Err(Failure::Held(write)) => return Box::pin(self.write_protected(*write, None)).await,
                done => return Ok(done?),
            }
        }
        Box::pin(self.ask_and_run(job, actions)).await
    }

    async fn ask_and_run(&self, job: FileJob<'_>, actions: &Actions<'_>) -> Outcome {
        let Plan { summary, diff, warning, is_protected, seal } =
            self.unless_cancelled(self.executor().plan(job)).await??;
        let mut approval = showing(summary, diff);
        approval.warnings.extend(warning.into_iter().chain(is_protected.then(|| PROTECTED.to_owned())));
        let granted = |scopes: Vec<Scope>| {
            let is_standing = !is_protected && are_granted(actions, &scopes);
            std::future::ready(if is_standing { self.decide_on(actions, &scopes) } else { Decision::Ask })
        };
        let mut offered = self.session.rights.propose_tool(job.call.tool());
        if is_protected || !are_granted(actions, &offered) {
            offered.clear();
        }
        let by = self.approve(approval, offered, granted).await?;
        // The seal ties the yes to what was shown: if the file has changed meanwhile, nothing is written.
        match self.carry_out(job, Clearance::Approved(seal), &by).await? {
            Err(Failure::Held(write)) => {
                // The person saw a change to the agent's version. If that version is itself held, they have not seen it all.
                let held = self.executor().host()?.history()?.held().await?;
                let is_shown = is_protected && held.iter().all(|held| held.path != write.0.path);
                self.write_protected(*write, is_shown.then_some(by)).await
            }
            done => Ok(done?),
        }
    }

    /// Each of a call's paths must pass.
    fn decide_on(&self, actions: &Actions<'_>, scopes: &[Scope]) -> Decision {
        let mut distinct = Vec::new();
        for (action, path) in actions {
            let decision = self.session.rights.decide_file(*action, &name::unescape(path), scopes);
            if !distinct.contains(&decision) {
                distinct.push(decision);
            }
        }
        distinct.into_iter().reduce(Decision::and).unwrap_or(Decision::Ask)
    }

    async fn carry_out(&self, job: FileJob<'_>, clearance: Clearance, by: &str) -> Outcome<Result<Done, Failure>> {
        if job.call.tool().changes_files() {
            self.commit(by).await?;
            // Not cancellable: killing the worker now could leave half a file.
            return self.executor().change(job, clearance, self.origin()).await;
        }
        self.record(self.decision(EventOutcome::Allowed, by));
        // A download takes as long as its client does.
        let patience = if job.stream.is_some() { Duration::MAX } else { READ_TIME };
        let read = self.unless_cancelled(tokio::time::timeout(patience, self.executor().read(job, clearance))).await?;
        read.map_err(|_| Stopped::error(ErrorCode::TimedOut, format!("The call was ended after {READ_TIME:?}.")))?
    }
}

fn are_granted(actions: &Actions<'_>, scopes: &[Scope]) -> bool {
    actions.iter().all(|(action, _)| scopes.iter().any(|scope| scope.covers(*action)))
}

/// What the audit log keeps of a call besides its tool and its first path.
pub fn detail(call: &FileCall) -> Value {
    match call {
        FileCall::Grep(grep) => json!({ "pattern": digest(&grep.pattern) }),
        FileCall::Glob(glob) => json!({ "pattern": digest(&glob.pattern) }),
        FileCall::Upload(upload) => {
            let content = json!({ "blake3": blake3::Hash::from(upload.hash.0).to_string(), "size": upload.size });
            json!({ "transfer": "upload", "content": content })
        }
        FileCall::Download(_) => json!({ "transfer": "download" }),
        FileCall::Stat(_) => json!({ "transfer": "stat" }),
        FileCall::WriteFile(write) => json!({ "content": digest(&write.content) }),
        FileCall::EditFile(it) => json!({ "old_string": digest(&it.old_string), "new_string": digest(&it.new_string) }),
        FileCall::DeletePath(delete) => json!({ "recursive": delete.recursive() }),
        FileCall::MovePath(moved) => json!({ "to": moved.to }),
        _ => Value::Null,
    }
}
