//! The links from the commands' home into the user's, which all sessions of a workspace share.
//!
//! The record holds the names of the links that sessions have made, each ended by a NUL. Every open session has a shared
//! lock on it. One that finds itself alone removes those links, since what they lead to may no longer be granted.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use palier_toolchains::{Link, Plan};

/// Lays the home out. The launcher makes the lock a shared one afterwards.
pub fn prepare(plan: &Plan, mut record: &File) -> io::Result<()> {
    let mut stale = Vec::new();
    if record.try_lock().is_ok() {
        record.read_to_end(&mut stale)?;
        record.set_len(0)?;
    } else {
        record.lock_shared()?;
    }
    let stale = BTreeSet::from_iter(stale.split(|byte| *byte == 0).map(OsStr::from_bytes).map(PathBuf::from));
    note(record, &plan.links)?;
    palier_toolchains::prepare(plan, &Vec::from_iter(stale))
}

pub fn link(plan: &Plan, record: &File, granted: &[&PathBuf]) -> io::Result<()> {
    let links = plan.links_to(granted.iter().copied());
    note(record, &links)?;
    palier_toolchains::link(plan, &links)
}

fn note(mut record: &File, links: &[Link]) -> io::Result<()> {
    let names = links.iter().flat_map(|link| [link.name.as_os_str().as_bytes(), b"\0"]);
    record.write_all(&Vec::from_iter(names).concat())
}
