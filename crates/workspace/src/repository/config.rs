//! Git's config files: what they name, and which of their settings are harmless.

use std::{
    collections::{HashSet, VecDeque},
    ffi::OsStr,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use gix_config::file::Metadata;

use crate::sys;
use crate::trace::trace;

const MAX_CONFIG_BYTES: usize = 1 << 20;
/// How many files of one config are read.
const MAX_CONFIGS: usize = 100;

/// The keys that `git init`, `clone`, `worktree` and `submodule` write, and a few that people add at once. None
/// names a program, or a file of more settings.
const HARMLESS: &[(&str, &[&str])] = &[
    ("core", &["repositoryformatversion", "filemode", "bare", "logallrefupdates", "ignorecase", "symlinks"]),
    ("core", &["precomposeunicode", "autocrlf", "eol", "safecrlf", "quotepath", "sharedrepository", "worktree"]),
    ("core", &["sparsecheckout", "sparsecheckoutcone"]),
    ("extensions", &["objectformat", "refstorage", "worktreeconfig", "relativeworktrees", "partialclone"]),
    ("remote", &["url", "pushurl", "fetch", "push", "mirror", "tagopt", "prune", "promisor", "partialclonefilter"]),
    ("branch", &["remote", "pushremote", "merge", "rebase", "description"]),
    ("submodule", &["url", "active", "branch"]),
    ("user", &["name", "email"]),
    ("init", &["defaultbranch"]),
    ("pull", &["rebase", "ff"]),
    ("push", &["default", "autosetupremote"]),
    ("commit", &["gpgsign"]),
    ("tag", &["gpgsign"]),
    ("gc", &["auto"]),
    ("index", &["sparse"]),
    ("lfs", &["repositoryformatversion"]),
    ("receive", &["denynonfastforwards"]),
];

/// One `key = value`. The section and the key are in lower case.
pub struct Setting {
    section: String,
    subsection: Option<Vec<u8>>,
    key: String,
    value: Vec<u8>,
}

impl Setting {
    pub fn is(&self, section: &str, key: &str) -> bool {
        self.section == section && self.key == key
    }

    /// An include counts whatever its condition, which may come to hold later.
    fn is_include(&self) -> bool {
        self.is("include", "path") || self.is("includeif", "path")
    }

    pub fn path(&self) -> &Path {
        OsStr::from_bytes(&self.value).as_ref()
    }

    pub fn is_harmless(&self) -> bool {
        let listed = HARMLESS.iter().any(|(section, keys)| *section == self.section && keys.contains(&&*self.key));
        let plain = |text: &[u8]| !text.iter().any(|byte| byte.is_ascii_control() || b"\"\\".contains(byte));
        // `ext::sh …` is a URL that runs a command, and a leading dash makes an option of a host.
        let runs = self.value.starts_with(b"-") || self.value.windows(2).any(|pair| pair == b"::");
        listed && !runs && plain(&self.value) && self.subsection.as_deref().is_none_or(plain)
    }
}

/// The settings of one file, without those of its includes.
pub fn read(file: &Path) -> Option<Vec<Setting>> {
    parse(&sys::read_small(&trace(file).end, MAX_CONFIG_BYTES)?)
}

/// What a config names that git would obey.
#[derive(Default)]
pub struct Named {
    /// The files that it includes, at any depth.
    pub includes: Vec<PathBuf>,
    /// Every `core.hooksPath`, as written.
    pub hooks: Vec<PathBuf>,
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
            worktrees: values(|it| it.is("core", "worktree")).map(Path::to_owned).collect(),
        })
    }
}

/// A path that is protected in any case, beneath the directory that a `core.worktree` names. To protect it as a target
/// keeps that directory from becoming a symlink, through which the person's next checkout would write.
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
        let real = trace(&file).end;
        if !seen.insert((trace(dir).end, real.clone())) {
            continue;
        }
        let text = sys::read_small(&real, MAX_CONFIG_BYTES).unwrap_or_default();
        let Named { includes, hooks, worktrees } = Named::in_text(&text, |value| place(value, dir)).unwrap_or_default();
        files.extend(includes.iter().cloned());
        named.includes.extend(includes);
        named.hooks.extend(hooks);
        named.worktrees.extend(worktrees);
    }
    named
}

/// Whether a file is so plainly written that git's parser cannot see other settings in it than ours does.
pub fn is_plain(file: &Path) -> bool {
    let odd = |byte: &u8| *byte == b'\\' || byte.is_ascii_control() && !b"\t\n".contains(byte);
    sys::read_small(file, MAX_CONFIG_BYTES).is_some_and(|bytes| !bytes.iter().any(odd))
}

fn parse(bytes: &[u8]) -> Option<Vec<Setting>> {
    let file = gix_config::File::from_bytes_no_includes(bytes, Metadata::api(), Default::default()).ok()?;
    let mut settings = Vec::new();
    for section in file.sections() {
        let header = section.header();
        settings.extend(section.body().into_iter().map(|(key, value)| Setting {
            section: header.name().to_string().to_ascii_lowercase(),
            subsection: header.subsection_name().map(|name| name.to_vec()),
            key: key.to_ascii_lowercase(),
            value: value.into(),
        }));
    }
    Some(settings)
}

/// A config file of harmless settings, which by that test need no escapes.
pub fn render<'a>(settings: impl Iterator<Item = &'a Setting>) -> Vec<u8> {
    let mut text = Vec::new();
    let mut current = None;
    for Setting { section, subsection, key, value } in settings {
        if current.replace((section, subsection)) != Some((section, subsection)) {
            let subsection = subsection.as_ref().map(|name| [b" \"", &name[..], b"\""].concat()).unwrap_or_default();
            text.extend([b"[", section.as_bytes(), &subsection, b"]\n"].concat());
        }
        text.extend([b"\t", key.as_bytes(), b" = \"", value, b"\"\n"].concat());
    }
    text
}

/// The absolute path that a setting's value names, if that can be told.
pub fn locate(value: &Path, base: &Path, home: Option<&Path>) -> Option<PathBuf> {
    match value.strip_prefix("~") {
        Ok(rest) => Some(home?.join(rest)),
        Err(_) => (!value.as_os_str().is_empty()).then(|| base.join(value)),
    }
}
