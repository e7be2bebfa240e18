//! Telling a local file system from one whose files can change without this kernel's knowledge.

use std::io;
use std::os::fd::AsFd;
use std::path::Path;

/// The `f_type` that `statfs` gives for each. Those that `linux/magic.h` lacks are from the file system's own sources.
const REMOTE: [(u32, &str); 20] = [
    (0x6969, "NFS"),
    // Also virtiofs, sshfs, GlusterFS, and the shared folders of Docker Desktop and Lima.
    (0x6573_5546, "FUSE"),
    // Also the Windows drives of WSL2.
    (0x0102_1997, "9p"),
    (0xff53_4d42, "CIFS"),
    (0xfe53_4d42, "SMB"),
    (0x517b, "SMB"),
    (0x00c3_6400, "CephFS"),
    (0x5346_414f, "AFS"),
    (0x6b41_4653, "AFS"),
    (0x7375_7245, "Coda"),
    (0x0116_1970, "GFS2"),
    (0x7461_636f, "OCFS2"),
    (0x2003_0528, "OrangeFS"),
    (0x0bd0_0bd0, "Lustre"),
    (0x4750_4653, "GPFS"),
    (0x1983_0326, "BeeGFS"),
    (0xaad7_aaea, "PanFS"),
    (0x786f_4256, "vboxsf"),
    (0xbacb_acbc, "vmhgfs"),
    (0x7c7c_6673, "prl_fs"),
];

/// The name of the file system that holds `path`, such as "NFS", unless it is a local one.
///
/// Another machine or a server process can change such a file system. That raises no inotify event, and locks and shared
/// mappings may not reach the other side.
pub fn remote_file_system(path: &Path) -> io::Result<Option<&'static str>> {
    Ok(name_of(&rustix::fs::statfs(path)?))
}

/// The same for an open file, which is the form that workers are allowed.
pub fn remote_file_system_of(file: impl AsFd) -> rustix::io::Result<Option<&'static str>> {
    Ok(name_of(&rustix::fs::fstatfs(file)?))
}

fn name_of(found: &rustix::fs::StatFs) -> Option<&'static str> {
    // The field is signed on some architectures, and only its low 32 bits are ever set.
    REMOTE.iter().find(|(magic, _)| *magic == found.f_type as u32).map(|(_, name)| *name)
}
