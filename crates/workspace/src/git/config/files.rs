//! Config files on disk, and the other files that they name.

use std::collections::{HashSet, VecDeque};
use std::path::{Path, PathBuf};

use super::lines::lines;
use super::scripts::scripts;
use super::syntax::{Setting, parse};
use crate::sys;
use crate::trace::{Trace, trace};

const MAX_CONFIG_BYTES: usize = 1 << 20;
/// How many files of one config are read.
const MAX_CONFIGS: usize = 100;

/// The settings of one file, without those of its includes.
pub fn read(file: &Path) -> Option<Vec<Setting>> {
    parse(&sys::read_small(&trace(file).end, MAX_CONFIG_BYTES)?)
}

/// The files and directories that a config names.
#[derive(Default)]
pub struct Named {
    /// The files that it includes, at any depth.
    pub includes: Vec<PathBuf>,
    /// Every `core.hooksPath`, as written.
    pub hooks: Vec<PathBuf>,
    /// The scripts that its commands run, as written.
    pub scripts: Vec<PathBuf>,
    /// Every `core.worktree`, as written.
    pub worktrees: Vec<PathBuf>,
}

impl Named {
    /// What one file's text names. `place` gives the file that an include's value stands for.
    pub fn in_text(bytes: &[u8], place: impl Fn(&Path) -> Option<PathBuf>) -> Option<Self> {
        let settings = parse(bytes)?;
        let values = |wanted: fn(&Setting) -> bool| settings.iter().filter(move |it| wanted(it)).map(Setting::path);
        Some(Self {
            includes: values(Setting::is_include).filter_map(place).collect(),
            hooks: values(|it| it.is("core", "hookspath")).map(Path::to_owned).collect(),
            scripts: settings.iter().flat_map(scripts).collect(),
            worktrees: values(|it| it.is("core", "worktree")).map(Path::to_owned).collect(),
        })
    }
}

/// The path to protect so that the directory which a `core.worktree` names cannot be replaced by a symlink, through
/// which the person's next checkout would write. No directory above a protected path can be replaced, and a
/// `.gitconfig` is protected anyway, so this takes nothing else from the agent.
pub fn anchor_of(git_dir: &Path, worktree: &Path) -> PathBuf {
    trace(&git_dir.join(worktree)).end.join(".gitconfig")
}

/// Reads `files` and their includes. `place` gives the file that an include's value names, from a directory.
pub fn follow(files: Vec<PathBuf>, place: impl Fn(&Path, &Path) -> Option<PathBuf>) -> Named {
    let (mut files, mut seen, mut named) = (VecDeque::from(files), HashSet::new(), Named::default());
    while let Some(file) = files.pop_front().filter(|_| seen.len() < MAX_CONFIGS) {
        let Some(dir) = file.parent() else { continue };
        // Conditional includes may form a circle that git never walks. A file that is reached through a link
        // includes from the link's directory, so that is part of what has been seen.
        let Trace { end: real, links } = trace(&file);
        let real_dir = real.parent().filter(|_| links.is_empty()).map_or_else(|| trace(dir).end, Path::to_owned);
        if !seen.insert((real_dir, real.clone())) {
            continue;
        }
        let text = sys::read_small(&real, MAX_CONFIG_BYTES).unwrap_or_default();
        let Named { includes, hooks, scripts, worktrees } =
            Named::in_text(&text, |value| place(value, dir)).unwrap_or_default();
        files.extend(includes.iter().cloned());
        named.includes.extend(includes);
        named.hooks.extend(hooks);
        named.scripts.extend(scripts);
        named.worktrees.extend(worktrees);
    }
    named
}

/// Whether every line of a file is plain or a comment, so that git cannot see other settings in it than [`read`] does.
pub fn is_plain(file: &Path) -> bool {
    let text = sys::read_small(file, MAX_CONFIG_BYTES);
    text.is_some_and(|text| lines(&text).iter().all(|it| it.setting.is_some() || it.is_filler() || it.is_comment()))
}

/// The path that a setting's value names, from `base` or from `~`. An empty value names nothing.
pub fn locate(value: &Path, base: &Path, home: Option<&Path>) -> Option<PathBuf> {
    match value.strip_prefix("~") {
        Ok(rest) => Some(home?.join(rest)),
        Err(_) => (!value.as_os_str().is_empty()).then(|| base.join(value)),
    }
}
