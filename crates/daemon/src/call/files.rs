//! A call of a file tool.

use std::path::PathBuf;

use palier_api::v1;
use palier_api::v1::tool_result::Output;
use palier_policy::{Decision, Scope, Tool};
use palier_store::digest;
use palier_store::undo::{Phase, Request as Ask, Room};
use palier_tools::FileCall;
use palier_workers::files::Request;
use palier_workspace::{AgentsFiles, Clearance, Failure, Plan, name};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::held::PROTECTED;
use super::{Call, Done, Outcome, Stopped};
use crate::history::{Sharing, StoreAccess};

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
                Err(Failure::Held(write)) => return Box::pin(self.write_protected(*write, None)).await,
                done => return self.finish(done),
            }
        }

        // The seal ties the yes to what was shown: if the file changes meanwhile, nothing is written.
        let request = Request::Plan(&call, self.agents_files(&call).await?);
        let plan = self.unless_cancelled(self.ask_worker::<Plan>(&request, &mut self.store_access())).await??;
        let Plan { summary, diff, warning, is_protected, seal } = plan.map_err(stopped)?;
        let mut approval = super::approval::showing(summary, diff);
        approval.warnings.extend(warning.into_iter().chain(is_protected.then(|| PROTECTED.to_owned())));
        let granted = |scopes: Vec<Scope>| {
            let standing = !is_protected && scopes.contains(&Scope::Tool(tool));
            std::future::ready(if standing { self.decide_on_paths(tool, &call, &scopes) } else { Decision::Ask })
        };
        let offered = if is_protected { Vec::new() } else { self.session.rights.propose_tool(tool) };
        let by = Box::pin(self.approve(approval, offered, granted)).await?;
        match self.carry_out(tool, &call, Clearance::Approved(seal), &by).await? {
            Err(Failure::Held(write)) => {
                // The person was shown the change to what the agent sees, which may itself be held.
                let is_shown =
                    is_protected && self.history()?.held().await?.iter().all(|held| held.path != write.0.path);
                Box::pin(self.write_protected(*write, is_shown.then_some(by))).await
            }
            done => self.finish(done),
        }
    }

    /// The held files that a call may meet, and the secrets that agents made.
    async fn agents_files(&self, call: &FileCall) -> Outcome<AgentsFiles> {
        let Some(history) = &self.session.history else { return Ok(AgentsFiles::default()) };
        let (held, own) = (history.held().await?, self.daemon.histories.store.own_secrets());
        let roots = if own.is_empty() { Vec::new() } else { self.session.writable_roots() };
        let is_near = |path: &PathBuf| roots.iter().any(|root| path.starts_with(root));
        let name = name::unescape(path_of(call));
        Ok(AgentsFiles {
            held: held.iter().filter(|held| held.path.file_name() == name.file_name()).cloned().collect(),
            own_secrets: own.iter().filter(|(_, path)| is_near(path)).map(|(mark, _)| *mark).collect(),
        })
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
    ) -> Outcome<Result<palier_workspace::Done, Failure>> {
        let request = Request::Run(call, self.agents_files(call).await?, clearance);
        if tool.changes_files() {
            self.commit(by).await?;
            // Not cancellable: killing the worker now could leave half a file.
            Box::pin(self.change(tool, &request)).await
        } else {
            self.record(self.decision("allowed", by));
            self.unless_cancelled(self.ask_worker(&request, &mut self.store_access())).await?
        }
    }

    /// The worker stores what it is about to do. Unless it then says that all was done, the files are looked at.
    async fn change(
        &self,
        tool: Tool,
        request: &Request<&FileCall>,
    ) -> Outcome<Result<palier_workspace::Done, Failure>> {
        let history = self.history()?;
        let _locked =
            history.lock_tree(if tool == Tool::MovePath { Sharing::Exclusive } else { Sharing::Shared }).await?;
        history.note_changes(None).await;
        let mut store_access = self.store_access().opening(self.head(), Phase::Writing, Room::Required);
        let done = self.ask_worker::<palier_workspace::Done>(request, &mut store_access).await;
        let Some(set) = store_access.set() else { return done };
        let closed = match &done {
            Ok(Ok(_) | Err(Failure::Held(_))) => {
                history.note_changes(Some(set)).await;
                self.daemon.histories.store.tell(|reply| Ask::Finish(set, Vec::new(), reply));
                Ok(Vec::new())
            }
            _ => history.settle(set, &self.id).await,
        };
        if let Err(error) = closed {
            tracing::warn!(%error, "a change could not be closed, and is left for the next start");
        }
        done
    }

    fn store_access(&self) -> StoreAccess {
        StoreAccess::new(&self.daemon.histories.store, &self.session.rights.workspace)
            .within(self.session.writable_roots())
    }

    async fn ask_worker<T: DeserializeOwned>(
        &self,
        request: &Request<&FileCall>,
        store_access: &mut StoreAccess,
    ) -> Outcome<Result<T, Failure>> {
        self.session.executor.files()?.ask(request, store_access).await.map_err(|error| {
            tracing::warn!(%error, "a file worker failed");
            Stopped::error(format!("The file worker failed: {error}. The next call gets a new one."))
        })
    }

    /// A command may have written a value from `env_from` to a file.
    pub(super) fn finish(&self, done: Result<palier_workspace::Done, Failure>) -> Outcome {
        let palier_workspace::Done { mut output, note } = done.map_err(stopped)?;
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
        Failure::Denied(_) | Failure::NeedsApproval | Failure::Held(_) => Stopped::denied(failure.to_string()),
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
