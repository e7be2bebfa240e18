//! The file worker: runs one session's file tools, one call at a time.

use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::path::PathBuf;

use palier_policy::{Class, FileJudge, FileRules, ToolSet};
use palier_sandbox::{Abi, Access, Filter, Role, Rules, Step, confine, open_exact};
use palier_tools::{Context, FileCall, Seen};
use palier_workspace::{
    AgentsFiles, Clearance, Done, Failure, Plan, ShellFiles, ShellHandles, Workspace, WorkspaceSpec,
    limits::MAX_WORKER_BYTES,
};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde::{Deserialize, Serialize};

use crate::store_client::Remote;
use crate::workspace::Notable;
use crate::{Error, Result, report_ready};
use palier_channel::{Channel, Reply};
use palier_launcher::allow_reading;

/// What a file worker is for.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    /// The Landlock ABI to use.
    pub abi: Abi,
    /// The directories, whose paths are canonical.
    pub workspace: WorkspaceSpec,
    /// The session's tools, from which the kernel's rules follow.
    pub tools: ToolSet,
    /// The profile's rules on paths.
    pub rules: FileRules,
}

/// Everything that the daemon can ask of a file worker. A transfer's stream comes with its request, and each answer in a
/// [`Message`](crate::store_client::Message).
#[derive(Debug, Serialize, Deserialize)]
pub enum Request<Call = FileCall> {
    /// Say what a call would do.
    Plan(Call, AgentsFiles, Reply<std::result::Result<Plan, Failure>>),
    /// Do it. With the notable entries, it need not check every directory.
    Run(Call, AgentsFiles, Option<Notable>, Clearance, Reply<Ran>),
}

/// What came of a call.
#[derive(Debug, Serialize, Deserialize)]
pub struct Ran {
    pub result: std::result::Result<Done, Failure>,
    pub seen: Option<Seen>,
    /// Whether later changes would be quicker with [`Notable`].
    pub is_large: bool,
}

/// The places of a session's commands, and the descriptors that came with the assignment.
type Shell<'a> = (&'a ShellFiles, &'a [OwnedFd]);

pub(crate) fn serve(channel: &Channel, spec: &Spec, shell: Option<Shell>) -> Result<()> {
    let most = Some(getrlimit(Resource::Data).current.map_or(MAX_WORKER_BYTES, |now| now.min(MAX_WORKER_BYTES)));
    setrlimit(Resource::Data, Rlimit { current: most, maximum: most }).step("limit its memory")?;
    let (workspace, judge) = report_ready(channel, enter(spec, shell))?;
    let store = Remote(channel);
    while let Some((request, mut stream)) = channel.receive_with::<Request>()? {
        let (Request::Plan(_, files, _) | Request::Run(_, files, ..)) = &request;
        workspace.set_agents_files(files.clone());
        let stream = stream.pop().map(File::from);
        // The daemon has judged each path as it was spelled. `judge` is given what it turns out to name.
        let context = Context { stream: stream.as_ref(), ..Context::new(&workspace, &judge, &store) };
        match request {
            Request::Plan(call, _, reply) => store.answer(reply.frame(io::Result::Ok(context.plan(&call))))?,
            Request::Run(call, _, notable, clearance, reply) => {
                workspace
                    .set_notable_entries(notable.map(|all| all.into_iter().map(|it| (it.0.into(), it.1)).collect()));
                let (result, seen) = context.run(&call, clearance);
                workspace.set_notable_entries(None);
                store.answer(reply.frame(io::Result::Ok(Ran { result, seen, is_large: workspace.is_large() })))?
            }
        }
    }
    Ok(())
}

/// Opens the workspace, then confines the process to it.
pub(crate) fn enter(spec: &Spec, shell: Option<Shell>) -> Result<(Workspace, FileJudge)> {
    // A worker can start long after its session, when a granted file may be gone or have become a link.
    let intact = |grants: &[PathBuf]| grants.iter().filter(|path| open_exact(path).is_ok()).cloned().collect();
    let (read, write) = (intact(&spec.workspace.read), intact(&spec.workspace.write));
    let reach = WorkspaceSpec { read, write, ..spec.workspace.clone() };
    let mut workspace = Workspace::open(&reach)?;
    let judge = spec.rules.compile().map_err(|error| Error::Other(error.to_string()))?;

    let (role, changes) = match (spec.tools.has(Class::Remove), spec.tools.has(Class::Write)) {
        (true, _) => (Role::Manager, Access::Manage),
        (false, true) => (Role::Editor, Access::Edit),
        (false, false) => (Role::Reader, Access::Read),
    };
    let mut rules = Rules::default();
    rules.allow(&reach.path, if reach.writable { changes } else { Access::Read })?;
    for path in reach.read.iter().chain(&workspace.outside_reads()) {
        rules.allow(path, Access::Read)?;
    }
    for path in &reach.write {
        rules.allow(path, changes)?;
    }
    if let Some((files, handles)) = shell {
        let [_lock, tmp, home] = handles else { return Err(Error::Other("a shell has two handles".to_owned())) };
        rules.allow_open(tmp.try_clone()?, changes)?;
        rules.allow_open(home.try_clone()?, changes)?;
        // A toolchain that has gone since the session opened simply gets no rule.
        files.read.iter().for_each(|path| drop(allow_reading(path, &mut rules)));
        workspace = workspace.with_shell(files, Some(ShellHandles { tmp: tmp.try_clone()?, home: home.try_clone()? }));
    }
    confine(&rules, &Filter::new(spec.abi, role)?)?;
    Ok((workspace, judge))
}
