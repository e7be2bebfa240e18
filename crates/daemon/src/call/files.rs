//! A call of a file tool.

use palier_policy::{Decision, Scope};
use palier_store::{EventOutcome, digest};
use palier_tools::FileCall;
use palier_workspace::{Clearance, Failure, Plan, name};
use serde_json::{Value, json};

use super::approval::showing;
use super::context::Call;
use super::held::PROTECTED;
use crate::outcome::{Done, Outcome};

impl Call {
    pub async fn run_file_tool(&self, call: FileCall) -> Outcome {
        let call = self.executor().expand(call)?;
        call.validate().map_err(|invalid| Failure::Error(invalid.to_string()))?;
        let mut done = self.decide_and_run(&call).await?;
        let written = match &call {
            FileCall::WriteFile(write) => &write.content,
            FileCall::EditFile(edit) => &edit.new_string,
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

    async fn decide_and_run(&self, call: &FileCall) -> Outcome {
        let (tool, scopes) = (call.tool(), self.session.scopes());
        if let Some(rule) = self.check(self.decide_on_paths(call, &scopes))? {
            // The rule went by the path's spelling. The worker applies the rules again to what the path really names.
            let is_standing = self.session.rights.remember && scopes.contains(&Scope::Tool(tool));
            let clearance = if is_standing { Clearance::Session } else { Clearance::Rule };
            match self.carry_out(call, clearance, &rule).await? {
                Err(Failure::NeedsApproval) => {}
                Err(Failure::Held(write)) => return Box::pin(self.write_protected(*write, None)).await,
                done => return Ok(done?),
            }
        }
        Box::pin(self.ask_and_run(call)).await
    }

    async fn ask_and_run(&self, call: &FileCall) -> Outcome {
        let Plan { summary, diff, warning, is_protected, seal } =
            self.unless_cancelled(self.executor().plan(call)).await??;
        let mut approval = showing(summary, diff);
        approval.warnings.extend(warning.into_iter().chain(is_protected.then(|| PROTECTED.to_owned())));
        let granted = |scopes: Vec<Scope>| {
            let is_standing = !is_protected && scopes.contains(&Scope::Tool(call.tool()));
            std::future::ready(if is_standing { self.decide_on_paths(call, &scopes) } else { Decision::Ask })
        };
        let offered = if is_protected { Vec::new() } else { self.session.rights.propose_tool(call.tool()) };
        let by = self.approve(approval, offered, granted).await?;
        // The seal ties the yes to what was shown: if the file has changed meanwhile, nothing is written.
        match self.carry_out(call, Clearance::Approved(seal), &by).await? {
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
    fn decide_on_paths(&self, call: &FileCall, scopes: &[Scope]) -> Decision {
        let (rights, tool) = (&self.session.rights, call.tool());
        let each = call.paths().into_iter().map(|(_, path)| rights.decide_file(tool, &name::unescape(path), scopes));
        each.reduce(Decision::and).unwrap_or_else(|| rights.decide_file(tool, ".".as_ref(), scopes))
    }

    async fn carry_out(&self, call: &FileCall, clearance: Clearance, by: &str) -> Outcome<Result<Done, Failure>> {
        if call.tool().changes_files() {
            self.commit(by).await?;
            // Not cancellable: killing the worker now could leave half a file.
            self.executor().change(call, clearance, self.origin()).await
        } else {
            self.record(self.decision(EventOutcome::Allowed, by));
            self.unless_cancelled(self.executor().read(call, clearance)).await?
        }
    }
}

/// What the audit log keeps of a call besides its tool and its first path.
pub fn detail(call: &FileCall) -> Value {
    match call {
        FileCall::Grep(grep) => json!({ "pattern": digest(&grep.pattern) }),
        FileCall::WriteFile(write) => json!({ "content": digest(&write.content) }),
        FileCall::EditFile(it) => json!({ "old_string": digest(&it.old_string), "new_string": digest(&it.new_string) }),
        FileCall::DeletePath(delete) => json!({ "recursive": delete.recursive() }),
        FileCall::MovePath(moved) => json!({ "to": moved.to }),
        _ => Value::Null,
    }
}
