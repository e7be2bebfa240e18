//! The copy of the workspace, and the file tools that work on it.

use std::fs::File;
use std::io;
use std::path::Path;

use palier_supervisor::monitor::Streams;
use palier_tools::{Anchors, Context, FileCall, PathRules};
use palier_types::v1::ErrorCode;
use palier_types::{Batch, Entry, Hash, NoStore, UndoStore};
use palier_workspace::copy::{self, CopyEntry, Unpacker};
use palier_workspace::{Clearance, Done, Failure, Ruling, Workspace, WorkspaceSpec};

use super::{FileScope, Packed, monitor};
use crate::files::{Spec, enter};
use crate::store_client::Remote;
use crate::{Result, report_ready};
use palier_channel::{Channel, Reply};

/// The whole life of a packer. Unlike all else here, it runs on the host, confined as a reader.
pub fn pack(channel: &Channel, spec: &Spec) -> Result<()> {
    let (workspace, _) = report_ready(channel, enter(spec, None))?;
    let store = Remote(channel);
    let packed = copy::pack(&workspace, &store, &mut |load| store.answer(Packed::Load(load)));
    let lacks_git = workspace.project_roots().len() > 1;
    Ok(store.answer(Packed::End(packed.map(|()| lacks_git).map_err(|error| error.to_string())))?)
}

pub fn unpack(socket: &Channel, workspace: &WorkspaceSpec, reply: Reply<()>) -> Result<()> {
    let unpack = || {
        let mut unpacker = Unpacker::new(&workspace.path, &workspace.spelling)?;
        while let Some(load) = socket.receive::<Vec<CopyEntry>>()?.filter(|load| !load.is_empty()) {
            for CopyEntry { path, payload, .. } in load {
                let put = payload.map_or(Ok(()), |payload| unpacker.put(&path, &payload));
                put.map_err(|error| io::Error::other(format!("cannot write {path:?}: {error}")))?;
            }
        }
        unpacker.finish()
    };
    Ok(socket.reply(reply, unpack())?)
}

/// A transfer has `streams`, and uses them as a command does its input and its output.
pub fn run(scope: &FileScope, call: FileCall, streams: Option<Streams>) -> std::result::Result<Done, Failure> {
    let FileScope { workspace, rules, env } = scope;
    let stream = match (streams, &call) {
        (Some(Streams::Pipes { stdin, .. }), FileCall::Upload(_)) => Some(File::from(stdin)),
        (Some(Streams::Pipes { stdout, .. }), _) => Some(File::from(stdout)),
        _ => None,
    };
    let env = monitor::environment(env);
    let place = |name: &str| env.get(std::ffi::OsStr::new(name)).map(Into::into);
    let call = &call.expand(&Anchors { home: place("HOME"), tmp: place("TMPDIR").or(Some("/tmp".into())) })?;
    let failed = |error: &dyn std::fmt::Display| {
        Failure::Error(ErrorCode::Failed, format!("The tool could not start: {error}."))
    };
    // A command may have removed it.
    let _ = std::fs::create_dir_all(&workspace.path);
    let open = if rules.is_some() { Workspace::open } else { Workspace::unguarded };
    let workspace = open(workspace).map_err(|error| failed(&error))?;
    let judge = rules.as_ref().map(|rules| rules.compile()).transpose().map_err(|error| failed(&error))?;
    let allow_all = |_: &Path| Ruling::Allow;
    let rules = judge.as_ref().map_or(&allow_all as &dyn PathRules, |judge| judge);
    Context { stream: stream.as_ref(), ..Context::new(&workspace, rules, &DiscardingStore) }
        .run(call, Clearance::Session)
        .0
}

/// Takes what a file tool would record. Here its changes are found afterwards, as a command's are.
struct DiscardingStore;

impl UndoStore for DiscardingStore {
    fn save(&self, _: Batch) -> io::Result<()> {
        Ok(())
    }

    fn load(&self, hash: Hash) -> io::Result<Vec<u8>> {
        NoStore.load(hash)
    }

    fn checkpoint(&self, after: &Path) -> io::Result<Vec<Entry>> {
        NoStore.checkpoint(after)
    }

    fn is_disguised(&self, dir: &Path) -> io::Result<bool> {
        NoStore.is_disguised(dir)
    }
}
