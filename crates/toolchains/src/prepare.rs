//! Lays out the commands' home, and mirrors the caches that have no overlay.
//!
//! An agent may have left anything here. A link that it planted can send these writes only where it could write itself,
//! because the caller is confined. And nothing here is ever opened, only made or replaced, so a FIFO cannot block.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use tempfile::{NamedTempFile, TempDir};

use crate::caches::Mirror;
use crate::settings::LFS_STORAGE;
use crate::{File, Plan, home};

/// How long mirroring may hold up a session. The next one carries on from there.
const BUDGET: Duration = Duration::from_secs(3);
/// The most entries looked at in one directory of the workspace.
const MAX_ENTRIES: usize = 256;

/// A file of such a name never changes, even in a part of a cache that is otherwise copied.
const IMMUTABLE: [&str; 5] = ["idx", "jar", "pack", "rev", "whl"];
/// A file of such a name belongs to whoever made it.
const TRANSIENT: [&str; 3] = ["lock", "partial", "tmp"];

/// Where it is noted which version of each of the user's settings was last copied.
const SEEDED: &str = ".local/state/palier-settings";

/// Makes the commands' home ready. `stale` names the links that sessions made which have all ended.
///
/// Call it only in a process that is confined like a command. It does all that it can before it reports an error, and
/// commands can still run after one.
pub fn prepare(plan: &Plan, stale: &[PathBuf]) -> io::Result<()> {
    stale.iter().for_each(|name| home::unlink(plan, name));
    let mut outcomes = vec![home::lay_out(&plan.home)];
    outcomes.extend(plan.seeds.iter().map(|file| seed(&plan.home, file)));
    // With no note, the file is the agent's own.
    for name in plan.withdrawn.iter().filter(|name| fs::remove_file(plan.home.join(SEEDED).join(name)).is_ok()) {
        let _ = fs::remove_file(plan.home.join(name));
    }
    outcomes
        .extend(plan.state_links.iter().map(|(name, target)| home::lead_to(&plan.home.join(name), target.as_ref())));
    if let Some(objects) = &plan.lfs_objects {
        let storage = plan.home.join(LFS_STORAGE);
        let _ = fs::create_dir_all(&storage).and_then(|()| symlink(objects, storage.join("objects")));
    }
    outcomes.push(home::link(plan, &plan.links));
    outcomes.into_iter().collect()
}

/// What a command has set in one of these files stays, until the user changes the original.
fn seed(home: &Path, file: &File) -> io::Result<()> {
    let (path, note) = (home.join(&file.name), home.join(SEEDED).join(&file.name));
    let version = PathBuf::from(&blake3::hash(&file.bytes).to_hex()[..32]);
    // The note is the text of a link, which can be read without opening anything.
    if fs::read_link(&note).is_ok_and(|noted| noted == version) && path.is_file() {
        return Ok(());
    }
    replace(&path, |copy| copy.write_all(&file.bytes))?;
    fs::create_dir_all(note.parent().unwrap_or(home))?;
    let _ = fs::remove_file(&note);
    // Another session may have been quicker.
    let _ = symlink(version, &note);
    Ok(())
}

/// Mirrors those of the plan's caches whose places are not `overlaid`. What is said of [`prepare`] holds here too.
pub fn mirror_caches(plan: &Plan, overlaid: &[PathBuf]) -> io::Result<()> {
    let mut outcomes = Vec::new();
    let bare = plan.caches.iter().filter(|cache| !overlaid.contains(&cache.private));
    let mut names = None;
    let deadline = Instant::now() + BUDGET;
    for cache in bare {
        let names = names.get_or_insert_with(|| names_near_top(&plan.workspace));
        if cache.kind().manifests.iter().any(|manifest| names.contains(&OsString::from(manifest))) {
            for (pattern, how) in cache.kind().parts {
                for part in matching(&cache.user, pattern) {
                    outcomes.push(mirror(&cache.user.join(&part), &cache.private.join(&part), *how, deadline));
                }
            }
        }
    }
    outcomes.into_iter().collect()
}

/// The name itself, or if it ends in `*`, the names in `dir` that start like it.
fn matching(dir: &Path, pattern: &str) -> Vec<OsString> {
    let Some(start) = pattern.strip_suffix('*') else { return vec![pattern.into()] };
    let names = fs::read_dir(dir).into_iter().flatten().flatten().map(|entry| entry.file_name());
    names.filter(|name| name.as_encoded_bytes().starts_with(start.as_bytes())).collect()
}

/// The names in the workspace and in its directories, where a project's manifests are.
fn names_near_top(workspace: &Path) -> BTreeSet<OsString> {
    let list = |dir: &Path| fs::read_dir(dir).into_iter().flatten().flatten().take(MAX_ENTRIES);
    let mut names = BTreeSet::new();
    for entry in list(workspace) {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            names.extend(list(&entry.path()).map(|below| below.file_name()));
        }
        names.insert(entry.file_name());
    }
    names
}

/// Adds to `to` what it lacks of `from`. What commands put there stays, unless the user has a newer copy.
fn mirror(from: &Path, to: &Path, how: Mirror, deadline: Instant) -> io::Result<()> {
    let Ok(entries) = fs::read_dir(from) else { return Ok(()) };
    fs::create_dir_all(to)?;
    for entry in entries.flatten().take_while(|_| Instant::now() < deadline) {
        let (source, target, kind) = (entry.path(), to.join(entry.file_name()), entry.file_type()?);
        let ends_in = |list: &[&str]| source.extension().is_some_and(|end| list.iter().any(|listed| end == *listed));
        let is_hidden = entry.file_name().as_encoded_bytes().starts_with(b".");
        let outcome = match how {
            _ if ends_in(&TRANSIENT) => Ok(()),
            Mirror::LinkEntries | Mirror::LinkTrees if is_hidden || !kind.is_dir() => Ok(()),
            Mirror::LinkEntries => symlink(&source, &target),
            Mirror::LinkTrees if target.exists() => Ok(()),
            Mirror::LinkTrees => link_tree(&source, &target),
            _ if kind.is_dir() => mirror(&source, &target, how, deadline),
            Mirror::Copy if kind.is_symlink() => fs::read_link(&source).and_then(|text| symlink(text, &target)),
            _ if !kind.is_file() => Ok(()),
            Mirror::Copy if !ends_in(&IMMUTABLE) => copy_if_newer(&source, &target),
            Mirror::Copy | Mirror::Link => symlink(&source, &target),
        };
        // The user's own tools may be at work in the cache.
        match outcome {
            Err(error) if matches!(error.kind(), io::ErrorKind::AlreadyExists | io::ErrorKind::NotFound) => {}
            other => other?,
        }
    }
    Ok(())
}

/// Makes the tree appear whole, since its tool takes it for finished once it is there.
fn link_tree(source: &Path, target: &Path) -> io::Result<()> {
    fn fill(from: &Path, to: &Path) -> io::Result<()> {
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            let (source, target) = (entry.path(), to.join(entry.file_name()));
            match entry.file_type()?.is_dir() {
                true => fs::create_dir(&target).and_then(|()| fill(&source, &target))?,
                false => symlink(source, target)?,
            }
        }
        Ok(())
    }
    let draft = TempDir::new_in(target.parent().ok_or(io::ErrorKind::InvalidInput)?)?;
    fill(source, draft.path())?;
    // Another session may have been quicker.
    fs::rename(draft.path(), target).or_else(|error| if target.exists() { Ok(()) } else { Err(error) })
}

fn copy_if_newer(source: &Path, target: &Path) -> io::Result<()> {
    let changed = fs::metadata(source)?.modified()?;
    if fs::symlink_metadata(target).and_then(|found| found.modified()).is_ok_and(|copied| copied > changed) {
        return Ok(());
    }
    replace(target, |file| io::copy(&mut fs::File::open(source)?, file).map(drop))
}

/// Another session's commands may be reading `path`, so they get the old file or the new one.
fn replace(path: &Path, fill: impl FnOnce(&mut fs::File) -> io::Result<()>) -> io::Result<()> {
    let dir = path.parent().ok_or(io::ErrorKind::InvalidInput)?;
    let mut file = NamedTempFile::new_in(dir).or_else(|_| fs::create_dir_all(dir).and(NamedTempFile::new_in(dir)))?;
    fill(file.as_file_mut())?;
    file.persist(path).map(drop).map_err(|failed| failed.error)
}
