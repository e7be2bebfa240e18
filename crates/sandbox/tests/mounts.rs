//! Namespaces and mounts. Each test works in namespaces of its own, on a scratch directory.

mod child;

use std::fs::{self, File};
use std::io::ErrorKind;
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};

use nix::sys::statvfs::{FsFlags, fstatvfs};
use nix::sys::wait::{WaitStatus, waitpid};
use nix::unistd::{getegid, geteuid};
use palier_sandbox::mount::{self, Mount, Writes};
use palier_sandbox::namespace::{self, MountNamespace};
use palier_sandbox::open_exact;
use palier_sandbox::process::{self, Fork, SingleThreaded};
use rustix::mount::{MountPropagationFlags, mount_change};

fn namespace(kind: &str) -> PathBuf {
    fs::read_link(format!("/proc/self/ns/{kind}")).unwrap()
}

/// Runs `test` in new namespaces, with a scratch directory that holds `source/file`, `source/inner`, `target` and a `link`
/// to `target`.
fn in_namespaces(test: impl FnOnce(&Path)) {
    let scratch = tempfile::tempdir().unwrap();
    let top = scratch.path().canonicalize().unwrap();
    for dir in ["source/inner", "target"] {
        fs::create_dir_all(top.join(dir)).unwrap();
    }
    fs::write(top.join("source/file"), "text").unwrap();
    symlink("target", top.join("link")).unwrap();
    child::in_child(|| {
        let (kinds, ids) = (["user", "mnt", "ipc"], (geteuid(), getegid()));
        let outer = kinds.map(namespace);
        namespace::enter().unwrap();
        // Before any mount, which would otherwise be the host's.
        assert!(kinds.map(namespace).iter().all(|inner| !outer.contains(inner)));
        assert_eq!((geteuid(), getegid()), ids);
        test(&top);
        Vec::new()
    });
}

fn cover(mount: &Mount, path: &Path) {
    mount.cover(open_exact(path).unwrap().as_fd()).unwrap();
}

fn write(path: impl AsRef<Path>) -> Result<(), ErrorKind> {
    fs::write(path, "new").map_err(|error| error.kind())
}

fn flags(mount: &Mount) -> FsFlags {
    fstatvfs(mount).unwrap().flags()
        & (FsFlags::ST_RDONLY | FsFlags::ST_NOSUID | FsFlags::ST_NODEV | FsFlags::ST_NOEXEC)
}

fn closes_on_exec(file: impl AsFd) -> bool {
    rustix::io::fcntl_getfd(file).unwrap().contains(rustix::io::FdFlags::CLOEXEC)
}

#[test]
fn a_private_network_has_its_own_loopback() {
    let outside = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    let address = outside.local_addr().unwrap();
    in_namespaces(|_| {
        TcpStream::connect(address).unwrap();
        let ipc = namespace("ipc");
        namespace::branch_network().unwrap();
        assert_ne!(namespace("ipc"), ipc);
        assert_eq!(TcpStream::connect(address).unwrap_err().kind(), ErrorKind::ConnectionRefused);
        let _inside = TcpListener::bind(address).unwrap();
        TcpStream::connect(address).unwrap();
    });
}

#[test]
fn a_read_only_bind_covers_the_mounts_beneath_it() {
    in_namespaces(|top| {
        cover(&Mount::tmpfs(4096).unwrap(), &top.join("source/inner"));
        write(top.join("source/inner/mounted")).unwrap();
        for (writes, outcome) in [(Writes::Allowed, Ok(())), (Writes::Refused, Err(ErrorKind::ReadOnlyFilesystem))] {
            let bound = Mount::bind(&top.join("source"), writes).unwrap();
            assert!(flags(&bound).contains(FsFlags::ST_NOSUID) && closes_on_exec(&bound));
            cover(&bound, &top.join("target"));
            assert!(top.join("target/inner/mounted").exists());
            assert_eq!([write(top.join("target/file")), write(top.join("target/inner/mounted"))], [outcome; 2]);
        }
    });
}

#[test]
fn a_later_mount_does_not_arrive_in_a_bind() {
    in_namespaces(|top| {
        let source = top.join("source");
        cover(&Mount::bind(&source, Writes::Allowed).unwrap(), &source);
        mount_change(&source, MountPropagationFlags::SHARED).unwrap();
        cover(&Mount::bind(&source, Writes::Refused).unwrap(), &top.join("target"));
        cover(&Mount::tmpfs(4096).unwrap(), &source.join("inner"));
        assert_eq!(write(top.join("target/inner/new")), Err(ErrorKind::ReadOnlyFilesystem));
    });
}

#[test]
fn sealing_and_binding_alone_leave_out_the_mounts_beneath() {
    in_namespaces(|top| {
        let (outer, target) = (Mount::tmpfs(4096).unwrap(), top.join("target"));
        cover(&outer, &target);
        Mount::tmpfs(4096).unwrap().place(outer.as_fd(), "/a/b".as_ref()).unwrap();
        outer.seal().unwrap();
        assert_eq!(write(target.join("new")), Err(ErrorKind::ReadOnlyFilesystem));
        write(target.join("a/b/new")).unwrap();
        assert_eq!(fs::write(target.join("a/b/large"), [1; 1 << 17]).unwrap_err().kind(), ErrorKind::StorageFull);
        cover(&outer.bind_alone(Writes::Refused).unwrap(), &top.join("source"));
        assert!(top.join("source/a/b").exists() && !top.join("source/a/b/new").exists());
    });
}

#[test]
fn new_file_systems_honour_no_setuid_bit_and_no_device_but_terminals() {
    in_namespaces(|_| {
        assert_eq!(flags(&Mount::tmpfs(4096).unwrap()), FsFlags::ST_NOSUID | FsFlags::ST_NODEV);
        assert_eq!(flags(&Mount::devpts().unwrap()), FsFlags::ST_NOSUID | FsFlags::ST_NOEXEC);
        let Fork::Parent(init) = SingleThreaded::check().unwrap().fork_init().unwrap() else {
            let all = FsFlags::ST_NOSUID | FsFlags::ST_NODEV | FsFlags::ST_NOEXEC;
            process::exit(if std::process::id() == 1 && Mount::proc().is_ok_and(|it| flags(&it) == all) {
                7
            } else {
                1
            })
        };
        assert_eq!(waitpid(init, None), Ok(WaitStatus::Exited(init, 7)));
    });
}

#[test]
fn an_overlay_leaves_its_lower_layer_alone() {
    in_namespaces(|top| {
        cover(&Mount::tmpfs(1 << 20).unwrap(), &top.join("target"));
        let [upper, work, merged] = ["up:per,", "work", "merged"].map(|name| top.join("target").join(name));
        [&upper, &work, &merged].iter().for_each(|dir| fs::create_dir(dir).unwrap());
        cover(&Mount::overlay(&[top.join("source")], &upper, &work).unwrap(), &merged);
        write(merged.join("file")).unwrap();
        assert_eq!([top.join("source"), upper].map(|dir| fs::read(dir.join("file")).unwrap()), [&b"text"[..], b"new"]);
    });
}

#[test]
fn nothing_is_placed_or_found_through_a_link() {
    in_namespaces(|top| {
        let (root, file) = (open_exact(top).unwrap(), top.join("source/file"));
        let place = |path: &str| Mount::bind(&file, Writes::Refused).unwrap().place(root.as_fd(), path.as_ref());
        place("/made/here").unwrap();
        assert_eq!(fs::read(top.join("made/here")).unwrap(), b"text");
        symlink("source/file", top.join("file-link")).unwrap();
        for path in ["/link/new", "/file-link", "/source/../target/new", "/"] {
            place(path).unwrap_err();
        }
        // A parent that is no directory is not opened at all, since opening a pipe would block.
        assert!(place("/source/file/new").unwrap_err().to_string().starts_with("cannot open the parents"));
        mount::make_dir(root.as_fd(), "/link/new".as_ref()).unwrap_err();
        mount::make_link(root.as_fd(), "/link/new".as_ref(), "text".as_ref()).unwrap_err();
        assert_eq!(fs::read_dir(top.join("target")).unwrap().count(), 0);

        let link = File::from(mount::locate_if_present(&top.join("link")).unwrap().unwrap());
        assert!(link.metadata().unwrap().is_symlink() && closes_on_exec(&link) && closes_on_exec(&root));
        mount::locate_if_present(&top.join("link/new")).unwrap_err();
        let refusal = open_exact(&top.join("link")).unwrap_err().to_string();
        assert!(refusal.starts_with(&format!("cannot open {:?}: ", top.join("link"))), "{refusal}");
        for missing in ["missing", "source/file/beneath"] {
            assert!(mount::locate_if_present(&top.join(missing)).unwrap().is_none());
        }
    });
}

#[test]
fn a_new_root_holds_only_what_was_placed_in_it() {
    in_namespaces(|top| {
        let outer = MountNamespace::current().unwrap();
        MountNamespace::branch().unwrap();
        let (root, source) = (Mount::tmpfs(4096).unwrap(), Mount::bind(&top.join("source"), Writes::Refused).unwrap());
        cover(&root, &top.join("target"));
        source.place(root.as_fd(), "/work".as_ref()).unwrap();
        for _ in 0..2 {
            mount::make_dir(root.as_fd(), "/home/ann".as_ref()).unwrap();
            mount::make_link(root.as_fd(), "/home/ann/link".as_ref(), "/work".as_ref()).unwrap();
        }
        mount::make_dir(root.as_fd(), "/work/new".as_ref()).unwrap_err();
        let handle = root.handle().unwrap();
        assert_eq!(fs::read_dir(format!("/proc/self/fd/{}", handle.as_raw_fd())).unwrap().count(), 2);
        root.become_root().unwrap();
        assert_eq!(fs::read("/home/ann/link/file").unwrap(), b"text");
        assert_eq!(fs::metadata("/..").unwrap().dev(), File::from(handle).metadata().unwrap().dev());
        assert_eq!(fs::read_dir("/").unwrap().count(), 2);
        outer.enter().unwrap();
        assert_eq!(fs::read_dir(top.join("target")).unwrap().count(), 0);
    });
}
