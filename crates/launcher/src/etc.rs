//! `/etc`, whose files the system replaces while a session is open.
//!
//! Some of what it holds is private, so each public file beside those has a Landlock rule of its own. A rule is for one
//! inode, and so is a mount. Both are therefore made again for the monitors that start after a change.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use palier_sandbox::mount::{Mount, Writes};
use palier_sandbox::{Access, Rules, open_exact};
use serde::{Deserialize, Serialize};

use crate::public::allow_public;
use crate::{Exposure, Plan, Reach, Result, Spec};

/// Of this directory, commands can read only what every user may.
pub const ETC: &str = "/etc";

/// The files that list accounts. One of these names in the support directory is mounted over the system's.
pub const ACCOUNT_FILES: [&str; 2] = ["etc/passwd", "etc/group"];

/// It is often a link to a file in `/run`, which is replaced whenever the network changes.
const RESOLVER: &str = "/etc/resolv.conf";

/// Some paths, each with the inode and the ctime that it had.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stamps(Vec<(OsString, Option<Stamp>)>);

type Stamp = (u64, i64, i64);

impl Stamps {
    pub(crate) fn add(&mut self, path: &Path) {
        self.0.push((path.into(), path.metadata().ok().map(|it| (it.ino(), it.ctime(), it.ctime_nsec()))));
    }

    /// The same paths as they are now.
    pub fn renewed(&self) -> Self {
        let mut now = Self::default();
        self.0.iter().for_each(|(path, _)| now.add(path.as_ref()));
        now
    }
}

/// Adds the rules for `/etc`, if the plan has it. They are complete for as long as the stamps stay the same.
pub fn allow(plan: &Plan, rules: &mut Rules) -> Result<Stamps> {
    let mut stamps = Stamps::default();
    if plan.exposures.iter().any(is_etc) {
        for path in [RESOLVER, ETC] {
            stamps.add(path.as_ref());
        }
        let mixed = allow_public(ETC.as_ref(), rules)?;
        mixed.iter().filter(|dir| *dir != Path::new(ETC)).for_each(|dir| stamps.add(dir));
    }
    Ok(stamps)
}

pub fn is_etc(exposure: &Exposure) -> bool {
    exposure.reach == Reach::Read && exposure.path == Path::new(ETC)
}

/// The file that `/etc/resolv.conf` leads to, if the plan exposes that by itself.
pub fn resolver(plan: &Plan) -> Option<Exposure> {
    let target = Exposure { path: Path::new(RESOLVER).canonicalize().ok()?, reach: Reach::Read };
    plan.exposures.contains(&target).then_some(target)
}

/// Mounts the planner's lists of accounts, if it has made any, in the caller's own mount namespace.
pub fn mount_accounts(spec: &Spec, plan: &Plan, rules: &mut Rules) -> Result<()> {
    for name in ACCOUNT_FILES.map(Path::new).into_iter().filter(|name| plan.files.iter().any(|it| it.name == *name)) {
        let list = Mount::bind(&spec.places.support().join(name), Writes::Refused)?;
        list.cover(open_exact(&PathBuf::from("/").join(name).canonicalize()?)?.as_fd())?;
        rules.allow_open(list.handle()?, Access::Read)?;
    }
    Ok(())
}
