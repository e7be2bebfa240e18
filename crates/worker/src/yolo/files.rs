//! The copy of the workspace, and the file tools that work on it.

use std::io;
use std::path::Path;

use palier_changes::{Batch, Entry, Hash, NoVault, Vault};
use palier_tools::copy::{self, Parcel, Unpacker};
use palier_tools::{Anchors, Clearance, Done, Failure, FileCall, Ruling, Workspace, WorkspaceSpec};

use super::{FileScope, Packed, keeper};
use crate::channel::Channel;
use crate::files::{Spec, enter, ruling, tool_of};
use crate::vault::Remote;
use crate::{Result, report_ready};

/// The whole life of a packer. Unlike all else here, it runs on the host, confined as a reader.
pub fn pack(channel: &Channel, spec: &Spec) -> Result<()> {
    let (workspace, _) = report_ready(channel, enter(spec, None))?;
    let vault = Remote(channel);
    let packed = copy::pack(&workspace, &vault, &mut |load| vault.answer(Packed::Load(load)));
    let lacks_git = workspace.recorded_roots().len() > 1;
    Ok(vault.answer(Packed::End(packed.map(|()| lacks_git).map_err(|error| error.to_string())))?)
}

pub fn unpack(socket: &Channel, workspace: &WorkspaceSpec) -> Result<()> {
    let unpack = || {
        let mut unpacker = Unpacker::new(&workspace.path, &workspace.spelling)?;
        while let Some(load) = socket.receive::<Vec<Parcel>>()?.filter(|load| !load.is_empty()) {
            for Parcel { path, cargo, .. } in load {
                let put = cargo.map_or(Ok(()), |cargo| unpacker.put(&path, &cargo));
                put.map_err(|error| io::Error::other(format!("cannot write {path:?}: {error}")))?;
            }
        }
        unpacker.finish()
    };
    Ok(socket.send(&unpack().map_err(|error| error.to_string()))?)
}

pub fn run(FileScope { workspace, rules, env }: &FileScope, call: FileCall) -> std::result::Result<Done, Failure> {
    let env = keeper::environment(env);
    let place = |name: &str| env.get(std::ffi::OsStr::new(name)).map(Into::into);
    let call = &call.expand(&Anchors { home: place("HOME"), tmp: place("TMPDIR").or(Some("/tmp".into())) })?;
    let failed = |error: &dyn std::fmt::Display| Failure::Error(format!("The tool could not start: {error}."));
    // A command may have removed it.
    let _ = std::fs::create_dir_all(&workspace.path);
    let open = if rules.is_some() { Workspace::open } else { Workspace::unguarded };
    let workspace = open(workspace).map_err(|error| failed(&error))?;
    let judge = rules.as_ref().map(|rules| rules.compile()).transpose().map_err(|error| failed(&error))?;
    let rules = |path: &Path| judge.as_ref().map_or(Ruling::Allow, |judge| ruling(judge, tool_of(call), path));
    palier_tools::run(&workspace, call, &rules, &Oblivion, Clearance::Session)
}

/// Takes what a file tool would record. Here its changes are found afterwards, as a command's are.
struct Oblivion;

impl Vault for Oblivion {
    fn save(&self, _: Batch) -> io::Result<()> {
        Ok(())
    }

    fn load(&self, hash: Hash) -> io::Result<Vec<u8>> {
        NoVault.load(hash)
    }

    fn checkpoint(&self, after: &Path) -> io::Result<Vec<Entry>> {
        NoVault.checkpoint(after)
    }

    fn is_disguised(&self, dir: &Path) -> io::Result<bool> {
        NoVault.is_disguised(dir)
    }
}
