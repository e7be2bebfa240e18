//! Hiding the secrets that appear while a wrapped program runs.
//!
//! Masks are made when a command starts. A wrapped program runs for hours, in which the person makes a `.env`, or saves one
//! by a rename, which takes its mount away. So its supervisor opens every file that it reads. A call that has pinned what
//! may be a secret waits until the daemon has said what is hidden by now.

use std::cell::RefCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use nix::errno::Errno;
use nix::fcntl::OFlag;
use palier_types::Mark;
use palier_workspace::sys::{Kind, Opened, Stat};
use palier_workspace::{Patterns, Protected, names};

use crate::Supervisor;
use crate::protocol::Question;
use crate::resolve::{Place, Resolver};

pub struct NewSecrets {
    /// Says where secrets can be, and which part of a path counts.
    places: Protected,
    /// The profile's `secrets`.
    patterns: Patterns,
    /// The files that the daemon has looked at since they were last changed.
    judged: HashMap<PathBuf, Mark>,
    /// The one for which a call waits.
    waiting: RefCell<Option<(PathBuf, Stat)>>,
}

impl NewSecrets {
    pub fn new(places: Protected, patterns: Patterns) -> Self {
        Self { places, patterns, judged: HashMap::new(), waiting: RefCell::default() }
    }
}

impl Resolver {
    /// Gives `EINPROGRESS` if the call must wait for the daemon, and be tried again.
    pub(crate) fn screen(&self, Place { path, found, is_secret, .. }: &Place) -> nix::Result<()> {
        let (Some(this), Some(found), false) = (&self.new_secrets, found, is_secret) else { return Ok(()) };
        let (stat, name) = (found.stat(), path.file_name().unwrap_or_default());
        if stat.kind != Kind::File || !this.places.covers(path) || this.judged.get(path) == Some(&stat.mark()) {
            return Ok(());
        }
        // Only a descriptor leads to a file that has lost its name, and the daemon cannot find it.
        let former = name.as_bytes().strip_suffix(b" (deleted)").filter(|_| found.raw.st_nlink == 0);
        let named = former.map_or(path.clone(), |name| path.with_file_name(OsStr::from_bytes(name)));
        let name = named.file_name().unwrap_or_default();
        let holds_key = || {
            let file = self.reopen(&found.handle, OFlag::O_RDONLY | OFlag::O_NONBLOCK).ok();
            file.and_then(|file| Opened::new(file.into()).ok()).is_some_and(|it| names::is_private_key(&it.head))
        };
        let may_be_secret = names::is_secret(name)
            || this.patterns.matches(this.places.relative(&named), Kind::File)
            || names::may_hold_key(name) && holds_key();
        match (may_be_secret, former) {
            (false, _) => Ok(()),
            (true, Some(_)) => Err(Errno::EACCES),
            (true, None) => {
                this.waiting.replace(Some((path.clone(), stat)));
                Err(Errno::EINPROGRESS)
            }
        }
    }
}

impl Supervisor {
    /// Has the daemon judge the file for which a call waits, if there is one.
    pub(crate) fn judge_new_secret(&mut self) -> nix::Result<()> {
        let waiting = self.resolver.new_secrets.as_ref().and_then(|it| it.waiting.take());
        let Some((path, stat)) = waiting else { return Ok(()) };
        // A file that the command has open for writing does not count as its own yet.
        if !self.claims.is_writing(&path, stat.inode) {
            self.renew_masks()?;
        }
        // If the name leads elsewhere by now, the daemon has judged another file.
        let is_same = palier_workspace::sys::stat(&path).is_some_and(|now| now.mark() == stat.mark());
        if let Some(this) = self.resolver.new_secrets.as_mut().filter(|_| is_same) {
            this.judged.insert(path, stat.mark());
        }
        Ok(())
    }

    pub(crate) fn renew_masks(&mut self) -> nix::Result<()> {
        let now = self.daemon.ask(Question::Masks)?;
        self.resolver.masks.iter_mut().try_for_each(|masks| masks.renew(&now))
    }
}
