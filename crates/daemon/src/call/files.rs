//! A call of a file tool.

use std::path::PathBuf;

use palier_api::v1;
use palier_api::v1::tool_result::Output;
use palier_policy::{Decision, Scope, Tool};
use palier_store::digest;
use palier_store::undo::{Phase, Room};
use palier_tools::{Clearance, Failure, FileCall, Plan, name};
use palier_worker::files::Request;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::{Call, Done, Outcome, Stopped};
use crate::history::Clerk;

impl Call {
    pub(super) async fn run_file_tool(&self, tool: Tool, call: FileCall) -> Outcome {
        call.validate().map_err(|invalid| Stopped::error(invalid.to_string()))?;
        let scopes = self.session.scopes();
        if let Some(rule) = self.check(self.decide_on_paths(tool, &call, &scopes))? {
            // The rule went by the path's spelling. The worker holds it to what the path really names.
            let standing = self.session.rights.remember && scopes.contains(&Scope::Tool(tool));
            let clearance = if standing { Clearance::Session } else { Clearance::Rule };
            match self.carry_out(tool, &call, clearance, &rule).await? {
                Err(Failure::NeedsApproval) => {}
                done => return self.finish(done),
            }
        }

        // The seal ties the yes to what was shown: if the file changes meanwhile, nothing is written.
        let plan = self.unless_cancelled(self.ask_worker::<Plan>(&Request::Plan(&call), &mut self.clerk())).await??;
        let Plan { summary, diff, warning, seal } = plan.map_err(stopped)?;
        let mut approval = super::approval::showing(summary, diff);
        approval.warnings.extend(warning);
        let granted = |scopes: Vec<Scope>| {
            let standing = scopes.contains(&Scope::Tool(tool));
            std::future::ready(if standing { self.decide_on_paths(tool, &call, &scopes) } else { Decision::Ask })
        };
        let by = Box::pin(self.approve(approval, self.session.rights.propose_tool(tool), granted)).await?;
        self.finish(self.carry_out(tool, &call, Clearance::Approved(seal), &by).await?)
    }

    pub(super) fn decide_on_paths(&self, tool: Tool, call: &FileCall, scopes: &[Scope]) -> Decision {
        let decode = |path: &str| -> PathBuf { name::unescape(path) };
        match call {
            FileCall::MovePath(v1::MovePathArgs { from, to }) => {
                self.session.rights.decide_move(&decode(from), &decode(to), scopes)
            }
            _ => self.session.rights.decide_file(tool, &decode(path_of(call)), scopes),
        }
    }

    async fn carry_out(
        &self,
        tool: Tool,
        call: &FileCall,
        clearance: Clearance,
        by: &str,
    ) -> Outcome<Result<palier_tools::Done, Failure>> {
        let request = Request::Run(call, clearance);
        if tool.changes_files() {
            self.commit(by)?;
            // Not cancellable: killing the worker now could leave half a file.
            Box::pin(self.change(&request)).await
        } else {
            self.record(self.decision("allowed", by));
            self.unless_cancelled(self.ask_worker(&request, &mut self.clerk())).await?
        }
    }

    /// The worker stores what it is about to do. Unless it then says that all was done, the files are looked at.
    async fn change(&self, request: &Request<&FileCall>) -> Outcome<Result<palier_tools::Done, Failure>> {
        let history = self.history()?;
        history.note_changes(None).await;
        let mut clerk = self.clerk().opening(self.head(), Phase::Writing, Room::Required);
        let done = self.ask_worker::<palier_tools::Done>(request, &mut clerk).await;
        let Some(set) = clerk.set() else { return done };
        let closed = match &done {
            Ok(Ok(_)) => {
                history.note_changes(Some(set)).await;
                self.daemon.histories.store.quick(move |undo| undo.finish(set, Phase::Done, &[])).await
            }
            _ => history.settle(set, &self.id).await,
        };
        if let Err(error) = closed {
            tracing::warn!(%error, "a change could not be closed, and is left for the next start");
        }
        done
    }

    fn clerk(&self) -> Clerk {
        Clerk::new(&self.daemon.histories.store, &self.session.rights.workspace).within(self.session.writable_roots())
    }

    async fn ask_worker<T: DeserializeOwned>(
        &self,
        request: &Request<&FileCall>,
        clerk: &mut Clerk,
    ) -> Outcome<Result<T, Failure>> {
        self.session.site.files()?.ask(request, clerk).await.map_err(|error| {
            tracing::warn!(%error, "a file worker failed");
            Stopped::error(format!("The file worker failed: {error}. The next call gets a new one."))
        })
    }

    /// A command may have written a value from `env_from` to a file.
    fn finish(&self, done: Result<palier_tools::Done, Failure>) -> Outcome {
        let palier_tools::Done { mut output, note } = done.map_err(stopped)?;
        let redact = |text: &mut String| self.session.redactor.text(text);
        match &mut output {
            Output::ReadFile(read) => redact(&mut read.content),
            Output::EditFile(edit) => redact(&mut edit.diff),
            Output::Grep(grep) => {
                for found in &mut grep.matches {
                    found.before.iter_mut().chain([&mut found.text]).chain(&mut found.after).for_each(redact);
                }
            }
            _ => {}
        }
        Ok(Done { output, note })
    }
}

pub(super) fn stopped(failure: Failure) -> Stopped {
    match failure {
        Failure::Denied(_) | Failure::NeedsApproval => Stopped::denied(failure.to_string()),
        Failure::Error(message) => Stopped::error(message),
    }
}

fn path_of(call: &FileCall) -> &str {
    match call {
        FileCall::ReadFile(v1::ReadFileArgs { path, .. })
        | FileCall::WriteFile(v1::WriteFileArgs { path, .. })
        | FileCall::EditFile(v1::EditFileArgs { path, .. })
        | FileCall::DeletePath(v1::DeletePathArgs { path, .. })
        | FileCall::MovePath(v1::MovePathArgs { from: path, .. }) => path,
        FileCall::Grep(v1::GrepArgs { path, .. }) | FileCall::ListDir(v1::ListDirArgs { path, .. }) => {
            path.as_deref().unwrap_or(".")
        }
    }
}

pub(super) fn describe(call: &FileCall) -> (String, Value) {
    let detail = match call {
        FileCall::ReadFile(_) | FileCall::ListDir(_) => Value::Null,
        FileCall::Grep(grep) => json!({ "pattern": digest(&grep.pattern) }),
        FileCall::WriteFile(write) => json!({ "content": digest(&write.content) }),
        FileCall::EditFile(edit) => {
            json!({ "old_string": digest(&edit.old_string), "new_string": digest(&edit.new_string) })
        }
        FileCall::DeletePath(delete) => json!({ "recursive": delete.recursive() }),
        FileCall::MovePath(moved) => json!({ "to": moved.to }),
    };
    (path_of(call).to_owned(), detail)
}
