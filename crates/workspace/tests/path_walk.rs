//! The resolver against the kernel's own resolution, on random trees of symlinks.

use std::fs;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::{AT_FDCWD, OFlag, OpenHow, ResolveFlag, openat2};
use nix::sys::stat::fstat;
use palier_workspace::path_walk::{Handle, Last, Step, Walk};
use palier_workspace::{Failure, Trace, Workspace, WorkspaceSpec, sys, trace};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;

/// Every tree has these directories, and in each of them a file `f` and the symlinks `x` and `y`.
const DIRS: [&str; 4] = ["", "d", "d/d", "d/e"];
const NAMES: &[&str] = &["d", "d", "d", "e", "f", "x", "x", "y", "y", "..", "..", ".", "", "missing"];

fn text() -> impl Strategy<Value = String> {
    vec(select(NAMES), 1..4).prop_map(|names| names.join("/")).prop_filter("is empty", |text| !text.is_empty())
}

/// Makes a tree whose links have these texts, after `prefix` if they are absolute.
fn tree(texts: &[String], prefix: impl Fn(&Path) -> &Path) -> (tempfile::TempDir, PathBuf) {
    let scratch = tempfile::tempdir().unwrap();
    let top = scratch.path().canonicalize().unwrap().join("above/top");
    for (dir, texts) in DIRS.iter().map(|dir| top.join(dir)).zip(texts.chunks(2)) {
        fs::create_dir_all(&dir).unwrap();
        fs::write(dir.join("f"), "").unwrap();
        for (name, text) in ["x", "y"].iter().zip(texts) {
            let start = if text.starts_with('/') { prefix(&top) } else { Path::new("") };
            symlink(format!("{}{text}", start.display()), dir.join(name)).unwrap();
        }
    }
    (scratch, top)
}

/// The path and the inode that a path leads to.
type Outcome = nix::Result<(PathBuf, u64)>;

fn by_kernel(dir: &OwnedFd, text: &Path, last: Last, resolve: ResolveFlag) -> Outcome {
    let flags = if last == Last::Link { OFlag::O_PATH | OFlag::O_NOFOLLOW } else { OFlag::O_PATH };
    // With RESOLVE_IN_ROOT, a rename anywhere on the machine makes the kernel ask for another try.
    let mut tries = std::iter::repeat_with(|| openat2(dir, text, OpenHow::new().flags(flags).resolve(resolve)));
    let file = tries.find(|file| !matches!(file, Err(Errno::EAGAIN))).unwrap()?;
    Ok((fs::read_link(format!("/proc/self/fd/{}", file.as_raw_fd())).unwrap(), fstat(&file)?.st_ino))
}

fn by_walk<'a>(mut walk: Walk<'a>, hook: impl FnMut(&Walk<'a>) -> nix::Result<Step<'a>>) -> Outcome {
    let found = walk.run(hook)?.ok_or(Errno::ENOENT)?;
    assert!(walk.links.iter().all(|(link, text)| fs::read_link(link).unwrap() == *text));
    Ok((walk.path, found.raw.st_ino))
}

/// After a final slash, some system calls follow a symlink that they otherwise would not. That is left to the caller.
fn lasts(text: &str) -> &'static [Last] {
    if text.ends_with('/') { &[Last::Target] } else { &[Last::Target, Last::Link] }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn a_walk_ends_where_the_kernel_does(links in vec(text(), 8), texts in vec(text(), 50)) {
        let (_scratch, top) = tree(&links, |top| top);
        let dir = sys::open_dir(AT_FDCWD, &top).unwrap();
        for text in &texts {
            let path = PathBuf::from(format!("{}/{text}", top.display()));
            for &last in lasts(text) {
                let expected = by_kernel(&dir, &path, last, ResolveFlag::empty());
                let mut skipping = Walk::new(&path, last);
                _ = skipping.skip_to_last_dir();
                prop_assert_eq!(&by_walk(skipping, Walk::look_up), &expected, "{}", text);
                prop_assert_eq!(&by_walk(Walk::new(&path, last), Walk::look_up), &expected, "{}", text);
            }
            let expected = by_kernel(&dir, &path, Last::Target, ResolveFlag::empty()).map(|(end, _)| end);
            let traced = Trace::of(&path).map_err(|error| Errno::try_from(error).unwrap());
            prop_assert_eq!(traced.map(|trace| trace.end), expected, "{}", text);
            let has_link = by_kernel(&dir, &path, Last::Target, ResolveFlag::RESOLVE_NO_SYMLINKS) == Err(Errno::ELOOP);
            prop_assert!(!has_link || !trace(&path).links.is_empty(), "{}", text);
        }
    }

    #[test]
    fn a_walk_stays_in_its_root_as_the_kernel_does(links in vec(text(), 8), texts in vec(text(), 50)) {
        let (_scratch, top) = tree(&links, |_| Path::new(""));
        let dir = sys::open_dir(AT_FDCWD, &top).unwrap();
        let root = || Handle::Borrowed(std::os::fd::AsFd::as_fd(&dir));
        for text in &texts {
            for &last in lasts(text) {
                let mut walk = Walk::starting_in(top.clone(), Some(root()), text.as_ref(), last);
                walk.root = &top;
                let walked = by_walk(walk, |walk| if walk.name == "/" { Ok(Step::Jump(top.clone(), root())) } else { walk.look_up() });
                prop_assert_eq!(walked, by_kernel(&dir, text.as_ref(), last, ResolveFlag::RESOLVE_IN_ROOT), "{}", text);
            }
        }
    }

    #[test]
    fn the_file_tools_reach_what_the_kernel_does_but_nothing_outside(links in vec(text(), 8), texts in vec(text(), 50)) {
        let (_scratch, top) = tree(&links, |top| top);
        let dir = sys::open_dir(AT_FDCWD, &top).unwrap();
        let workspace = Workspace::open(&WorkspaceSpec { path: top.clone(), ..Default::default() }).unwrap();
        for text in &texts {
            let path = format!("{}/{text}", top.display());
            let reached = workspace.resolve(&path, Last::Target).map(|place| (place.path, place.stat.map(|stat| stat.inode.1)));
            prop_assert!(reached.iter().all(|(path, _)| path.starts_with(&top)), "{}", text);
            match by_kernel(&dir, path.as_ref(), Last::Target, ResolveFlag::empty()) {
                Ok((end, inode)) if end.starts_with(&top) => prop_assert_eq!(reached.ok(), Some((end, Some(inode))), "{}", text),
                Ok(_) => prop_assert!(matches!(reached, Err(Failure::Denied(..))), "{}", text),
                Err(Errno::ENOENT) => prop_assert!(!matches!(reached, Ok((_, Some(_)))), "{}", text),
                Err(_) => {}
            }
        }
    }
}

#[test]
fn the_limit_on_links_is_the_kernels() {
    let (_scratch, top) = tree(&[".".into()], |top| top);
    for count in [40, 41] {
        let path = top.join("x/".repeat(count)).join("f");
        assert_eq!((Trace::of(&path).is_ok(), path.exists()), (count == 40, count == 40));
    }
}

#[test]
fn a_trace_goes_on_past_a_missing_name() {
    let (_scratch, top) = tree(&["d/new".into()], |top| top);
    let Trace { end, links } = trace(&top.join("missing/../x/file"));
    assert_eq!((end, links), (top.join("d/new/file"), [(top.join("x"), "d/new".into())].into()));
}
