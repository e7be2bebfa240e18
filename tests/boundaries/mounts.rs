//! What only the namespaces tier does.

use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;

use palier_api::v1::Tier;

use crate::harness::*;

#[test]
fn with_namespaces_strict_refuses_nothing() {
    with_namespaces(|world| {
        world.config("strict = true");
        assert_eq!(world.open(SHELL).info.enforcement.unwrap().tier(), Tier::Namespaces);
    });
}

#[test]
fn protected_files_cannot_be_changed_nor_their_parents_moved() {
    with_mounts_alone(|world| {
        world.sh("git init -q; git init -q deep/nested; mkdir .vibe; echo {} > .mcp.json; echo kept > .vibe/config.toml; touch deep/file");
        let state = || world.sh("cat .git/config deep/nested/.git/config .mcp.json .vibe/*; ls .git/hooks .vibe");
        let (before, session) = (state(), world.open(SHELL));
        for target in
            [".git/hooks/pre-commit", ".git/config", "deep/nested/.git/config", ".mcp.json", ".vibe/config.toml"]
        {
            assert_has(&session.fails(&format!("echo x >> {target}"), "Read-only file system").message, "protected");
        }
        for parent in [".git", ".vibe", ".mcp.json", "deep", "deep/nested", ".git/hooks"] {
            session.fails(&format!("mv {parent} aside"), "busy");
        }
        assert_eq!(state(), before);
        // A pinned directory is not a separate file system, so a plain rename crosses it.
        let inode = world.workspace.join("deep/file").metadata().unwrap().ino();
        session.run("mv deep/file file");
        assert_eq!(world.workspace.join("file").metadata().unwrap().ino(), inode);
    });
}

#[test]
fn a_socket_among_the_toolchains_is_masked_whatever_its_name() {
    use std::os::unix::ffi::OsStrExt;
    on(&[USER_OLD], |world| {
        let dir = world.outside.join("certificates");
        world.write(dir.join("public"), "");
        let names = [&b"plain"[..], b"with space", b"\xff\xfe"].map(std::ffi::OsStr::from_bytes);
        let _listeners = names.map(|name| UnixListener::bind(dir.join(name)).unwrap());
        let mut request = world.request(SHELL);
        request.environment.insert("SSL_CERT_DIR".into(), dir.display().to_string());
        let kinds = format!("find {dir:?} -mindepth 1 -printf '%Y\\n' | sort | tr -d '\\n'");
        assert_eq!(world.sh(&kinds), "fsss");
        assert_eq!(world.try_open(request).unwrap().run(&kinds), "ffff");
    });
}

#[test]
fn a_mask_cannot_be_unmounted() {
    with_namespaces(|world| {
        world.sh("echo KEY=hunter2 > .env; echo KEY=sample > .env.example");
        let session = world.open(SHELL);
        // By system calls, since umount(8) and unshare(1) can give up before they reach the kernel's answer.
        let perl =
            |first: &str| format!("perl -e '{first} syscall({}, shift, 0) == 0 or die $!' .env", libc::SYS_umount2);
        let unshare = format!("syscall({}, {});", libc::SYS_unshare, libc::CLONE_NEWUSER | libc::CLONE_NEWNS);
        session.fails(&perl(""), "Operation not permitted");
        session.fails(&perl(&unshare), "Operation not permitted");
        world.write("../../unmount", format!("mount --bind .env.example .env; {}", perl("")));
        world.sh("unshare -Urm sh -e ../../unmount");
    });
}
