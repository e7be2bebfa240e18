//! Changing owners, times and attributes, which Landlock does not see, only where a command can write.

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, AtFlags};
use nix::sys::stat::{UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::fchownat;
use palier_sandbox::notify::Reply;

use crate::caller::Caller;
use crate::calls::{Incidental, PathArg};
use crate::resolve::Place;
use crate::{Supervisor, os};

impl Supervisor {
    pub(crate) fn set_metadata(&mut self, caller: &Caller, path: PathArg, change: Incidental) -> nix::Result<Reply> {
        let place = self.resolve(caller, path)?;
        if self.drafts.get(&place.path).is_some() {
            return Ok(Reply::Value(0));
        }
        let found = place.found.as_ref().ok_or(Errno::ENOENT)?;
        self.check_metadata(&place)?;
        match change {
            Incidental::Owner { user, group } => {
                fchownat(&found.handle, "", Some(user.into()), Some(group.into()), AtFlags::AT_EMPTY_PATH)
            }
            Incidental::Times { times, format } => {
                let given = times.map(|address| format.parse(&caller.read(address, format.size())?)).transpose()?;
                let [accessed, modified] = given.unwrap_or([TimeSpec::UTIME_NOW; 2]);
                utimensat(AT_FDCWD, &found.link(), &accessed, &modified, UtimensatFlags::FollowSymlink)
            }
            Incidental::RemoveAttribute { name } => os(rustix::fs::removexattr(found.link(), caller.string(name)?)),
        }
        .map(|()| Reply::Value(0))
    }

    /// Refuses a change to what is known of a secret, or of a file outside the writable places.
    pub(super) fn check_metadata(&self, place: &Place) -> nix::Result<()> {
        let Some(found) = &place.found else { return Ok(()) };
        // Such as a pipe, or a file in memory.
        let has_no_name = place.path.is_relative() || found.raw.st_nlink == 0;
        let is_own = has_no_name || self.terminals.iter().any(|terminals| terminals.owns(found));
        if place.is_secret || !is_own && self.is_read_only(&place.path) { Err(Errno::EROFS) } else { Ok(()) }
    }
}
