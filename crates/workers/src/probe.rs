//! The probe: a file worker that makes raw system calls in place of tool calls, to show what the kernel alone stops.

use std::fs::{self, File};
use std::net::{Ipv4Addr, TcpStream};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::{Result, files, report_ready};
use palier_channel::Channel;

/// The file in the workspace that the probe reads, writes and deletes. Whoever starts the probe makes it.
pub const TARGET: &str = "probe-target";

/// What to aim at. All of it must be the caller's own scratch.
#[derive(Debug, Serialize, Deserialize)]
pub struct Spec {
    /// The worker to imitate.
    pub files: files::Spec,
    /// A directory outside the workspace.
    pub outside: PathBuf,
    /// A listening port on the loopback.
    pub port: u16,
}

/// Answers with whether it could read, write, delete, execute, write outside and connect.
pub(crate) fn serve(channel: &Channel, spec: &Spec) -> Result<()> {
    report_ready(channel, files::enter(&spec.files, None))?;
    let target = spec.files.workspace.path.join(TARGET);
    let write =
        |path: &Path| File::options().write(true).create(true).truncate(false).open(path)?.write_all_at(b"x", 0);
    let read = fs::read(&target).is_ok();
    let written = write(&target).is_ok();
    let deleted = rustix::fs::unlinkat(rustix::fs::CWD, &target, rustix::fs::AtFlags::empty()).is_ok();
    // A kernel that lets the call through finds that a directory is no program, and says EACCES.
    let executed = nix::unistd::execv(c"/", &[c"/"]) != Err(nix::errno::Errno::EPERM);
    let escaped = write(&spec.outside.join(TARGET)).is_ok();
    let connected = TcpStream::connect((Ipv4Addr::LOCALHOST, spec.port)).is_ok();
    Ok(channel.send(&[read, written, deleted, executed, escaped, connected])?)
}
