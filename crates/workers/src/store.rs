//! The store worker: the only process that opens the undo store. It can reach no other file.

use std::path::PathBuf;

use palier_channel::Channel;
use palier_sandbox::{Abi, Access, Role, Rules, Step};
use palier_store::Retention;
use palier_store::undo::{Files, Undo};
use palier_types::path_bytes;
use serde::{Deserialize, Serialize};

use crate::confinement::confine_if_possible;
use crate::heap::Trimmer;
use crate::{Error, Result, report_ready};

/// What a store worker is for. It then takes [`Request`](palier_store::undo::Request)s.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Spec {
    /// The Landlock ABI to use, if the kernel has one.
    pub abi: Option<Abi>,
    /// Palier's state directory.
    #[serde(with = "path_bytes")]
    pub state: PathBuf,
    /// The name of the daemon whose sets it opens.
    pub owner: String,
    pub retention: Retention,
}

pub(crate) fn serve(channel: &Channel, spec: &Spec) -> Result<()> {
    nix::sys::prctl::set_name(c"palier-store").step("name the process")?;
    let mut undo = report_ready(channel, enter(spec))?;
    let mut trimmer = Trimmer::default();
    while let Some(request) = channel.receive_any_size()? {
        trimmer.answer_and_trim(channel, || undo.answer(request, channel))?;
    }
    undo.close();
    Ok(())
}

/// The process is confined before SQLite reads a byte, since an earlier worker that was taken over could have written it.
fn enter(Spec { abi, state, owner, retention }: &Spec) -> Result<Undo> {
    let unusable = |error: palier_store::undo::Error| Error::Other(error.to_string());
    let files = Files::create(state).map_err(unusable)?;
    let mut rules = Rules::default();
    for file in &files.database {
        rules.allow(file, Access::Edit)?;
    }
    rules.allow(&files.claims, Access::Manage)?;
    confine_if_possible(*abi, &rules, Role::Store)?;
    Undo::open(&files, owner, *retention).map_err(unusable)
}
