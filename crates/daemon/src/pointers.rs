//! Which of a repository's pointers to other directories a person made, and which programs no agent has had a hand in.
//!
//! A `.git` file or link and `objects/info/alternates` widen what a session reaches, and an agent can write them. So
//! the store notes each directory that commands could ever write. A pointer counts if it lies in no such directory, or
//! if it led to the same place before the first command could change it.
//!
//! A directory is known by its inode and its time of birth. So the notes follow it when it is moved, and do not apply
//! to a fresh clone at the same path.

use std::fs;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use palier_launcher::LINKS_RECORD;
use palier_policy::Env;
use palier_workspace::{Pointer, Repository, Trace};

/// The pointers of a workspace's repository.
#[derive(Default)]
pub struct Pointers {
    /// Those that sessions follow.
    pub trusted: Vec<Pointer>,
    /// Those that they do not.
    pub untrusted: Vec<Pointer>,
    /// Where the repository's objects and config are.
    pub git_dir: Option<PathBuf>,
}

impl Pointers {
    /// Judges the pointers of the canonical `workspace` by the notes in Palier's `state`. It changes nothing.
    pub fn of(state: &Path, workspace: &Path, never_expose: &[PathBuf]) -> Self {
        let mut found = Self::default();
        let repository = Repository::discover_asking(workspace, never_expose, &mut |pointer| {
            // In this order, since another session notes its pointers first, and then what it can write.
            let is_untouched = pointer.files.iter().all(|file| !file.ancestors().any(|dir| was_writable(state, dir)));
            let is_trusted = !pointer.is_foreign
                && (is_untouched || note_of_pointer(state, pointer).is_ok_and(|note| note.exists()));
            if is_trusted { &mut found.trusted } else { &mut found.untrusted }.push(pointer.clone());
            is_trusted
        });
        Self { git_dir: repository.map(|repository| repository.common_dir), ..found }
    }

    /// Where the trusted ones lead.
    pub fn targets(&self) -> Vec<PathBuf> {
        self.trusted.iter().map(|pointer| pointer.target.clone()).collect()
    }

    /// Notes the trusted pointers, and that commands are about to be able to write the workspace and its git directory.
    pub fn note_workspace(&self, state: &Path, workspace: &Path) -> io::Result<()> {
        self.trusted.iter().try_for_each(|pointer| create(&note_of_pointer(state, pointer)?))?;
        self.git_dir.as_deref().into_iter().chain([workspace]).try_for_each(|dir| note_writable(state, dir))
    }
}

/// Notes that commands are about to be able to write `path`.
pub fn note_writable(state: &Path, path: &Path) -> io::Result<()> {
    create(&note_of(state, path, b"")?)
}

/// Drops that note, for a directory that is about to be deleted.
pub fn forget_writable(state: &Path, path: &Path) {
    let _ = note_of(state, path, b"").and_then(fs::remove_file);
}

/// One of the user's programs with its arguments, to be run unconfined. An activated virtual environment leaves a
/// directory of the workspace on `PATH`, so neither the program nor that variable may lead to where commands could write.
pub fn trusted_command(state: &Path, words: &[String], env: &Env) -> io::Result<Command> {
    let is_untouched = |path: &PathBuf| {
        let is_clean = |path: &PathBuf| !path.ancestors().any(|dir| was_writable(state, dir));
        path.is_absolute() && Trace::of(path).is_ok_and(|trace| trace.links.keys().chain([&trace.end]).all(is_clean))
    };
    let (name, arguments) = words.split_first().ok_or(io::ErrorKind::InvalidInput)?;
    let dirs = std::env::split_paths(env.get("PATH").map_or("/usr/bin:/bin", String::as_str));
    let dirs = Vec::from_iter(dirs.filter(is_untouched));
    let program = dirs.iter().map(|dir| dir.join(name)).find(|path| path.is_file() && is_untouched(path));
    let program = program.ok_or_else(|| io::Error::other("it is not on PATH, or lies where an agent could write"))?;
    // It may be an interpreter, and the argument its script.
    let paths = arguments.iter().map(Path::new).filter(|path| path.is_absolute());
    if let Some(path) =
        paths.filter_map(|path| path.ancestors().find(|it| it.exists())).find(|it| !is_untouched(&it.into()))
    {
        return Err(io::Error::other(format!("{path:?} lies where an agent could write")));
    }
    let mut command = Command::new(program);
    // Not in the workspace, whose files would configure it.
    command.args(arguments).current_dir("/").env_clear().envs(env);
    command.env("PATH", std::env::join_paths(dirs).map_err(io::Error::other)?);
    Ok(command)
}

fn was_writable(state: &Path, path: &Path) -> bool {
    // Palier 0.1 left no such notes, only the workspace's lasting directory.
    let lasting = palier_toolchains::lasting_dir(state, path);
    let was_before_notes = lasting.exists() && !lasting.join(LINKS_RECORD).exists();
    was_before_notes || note_of(state, path, b"").and_then(|note| note.try_exists()).unwrap_or(true)
}

fn note_of_pointer(state: &Path, pointer: &Pointer) -> io::Result<PathBuf> {
    note_of(state, &pointer.owner, pointer.target.as_os_str().as_bytes())
}

/// The empty file that stands for a statement `about` what is at `path`.
fn note_of(state: &Path, path: &Path, about: &[u8]) -> io::Result<PathBuf> {
    let found = fs::symlink_metadata(path)?;
    let born = found.created().ok().and_then(|time| time.duration_since(std::time::UNIX_EPOCH).ok());
    let identity = format!("{} {} ", found.ino(), born.unwrap_or_default().as_nanos());
    Ok(state.join("written").join(&blake3::hash(&[identity.as_bytes(), about].concat()).to_hex()[..24]))
}

fn create(note: &Path) -> io::Result<()> {
    fs::create_dir_all(note.parent().unwrap_or(note))?;
    fs::File::create(note).map(drop)
}
