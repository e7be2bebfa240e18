//! The daemon's own account, as the system's name service gives it.

use nix::unistd::{Group, User, getegid, geteuid};

/// The user and their group, as lines of `/etc/passwd` and `/etc/group`. This may wait for a directory server.
pub fn account_lines() -> [Option<String>; 2] {
    let line = |fields: &[&str]| Vec::from_iter(fields.iter().map(|it| it.replace([':', '\n'], " "))).join(":");
    let user = User::from_uid(geteuid()).ok().flatten().map(|User { name, uid, gid, gecos, dir, shell, .. }| {
        let (uid, gid) = (uid.to_string(), gid.to_string());
        line(&[&name, "x", &uid, &gid, &gecos.to_string_lossy(), &dir.to_string_lossy(), &shell.to_string_lossy()])
    });
    let group = Group::from_gid(getegid()).ok().flatten();
    [user, group.map(|group| line(&[&group.name, "x", &group.gid.to_string(), ""]))]
}
