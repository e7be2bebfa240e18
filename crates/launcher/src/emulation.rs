//! What a supervisor needs to do the work of namespaces, where there are none.

use std::fs::{self, File};
use std::io::ErrorKind;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use palier_sandbox::listeners::SocketTable;
use palier_sandbox::{Access, Rules, Step};
use rustix::fs::{MemfdFlags, memfd_create};

use crate::{Exposure, Forward, Masks, Plan, Reach, Result, Spec};

/// In the support directory: the directories above the exposures, in which each exposure is a link to itself. Commands
/// list these in place of the real ones.
pub const SCAFFOLD: &str = "root";

/// What the other tier would have mounted, and the means to tell whose a socket is.
pub struct Emulated<'a> {
    /// The plan's exposures, and what a person has granted since.
    pub exposures: Vec<Exposure>,
    pub masks: &'a Masks,
    pub forwards: Vec<Forward>,
    /// An empty file that all of a session's monitors share.
    pub shared: File,
    pub sockets: SocketTable,
}

/// Makes the [`SCAFFOLD`], and gives the file for [`Emulated::shared`].
pub(crate) fn prepare(spec: &Spec, plan: &Plan) -> Result<File> {
    let beneath = |path: &Path| spec.places.support().join(SCAFFOLD).join(path.strip_prefix("/").unwrap_or(path));
    let exposed = plan.exposures.iter().map(|it| it.path.clone()).chain(["/dev", "/proc", "/tmp"].map(PathBuf::from));
    let mut linked = Vec::<PathBuf>::new();
    for path in exposed.chain(plan.links.iter().map(|(link, _)| link.into())) {
        // Beneath a link, this would write to the real directory.
        if !linked.iter().any(|top| path.starts_with(top)) {
            fs::create_dir_all(beneath(path.parent().unwrap_or(&path)))?;
            match symlink(&path, beneath(&path)) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(error)?,
                _ => linked.push(path),
            }
        }
    }
    Ok(memfd_create("sockets", MemfdFlags::CLOEXEC).step("make a file in memory")?.into())
}

/// Adds what a supervisor can reach and its commands cannot. It lets them have only the session's own terminals and sockets.
pub(crate) fn allow(exposures: &[Exposure], rules: &mut Rules) -> Result<()> {
    for terminals in ["/dev/pts", "/dev/ptmx"].into_iter().flat_map(fs::canonicalize) {
        rules.allow(&terminals, Access::Device)?;
    }
    for writable in exposures.iter().filter(|it| it.reach == Reach::Write && it.path.is_dir()) {
        rules.allow(&writable.path, Access::Connect)?;
    }
    // Where a container refuses `process_vm_writev`, it answers a call by writing to the caller's `mem`.
    rules.allow(Path::new("/proc"), Access::Device)?;
    rules.allows_abstract_sockets = true;
    Ok(())
}
