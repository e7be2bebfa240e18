//! A plan in the making, and the one gate through which a path gets into it.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::fs;
use std::io::Read;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::fcntl::OFlag;
use palier_workspace::path_walk::{Last, Step, Walk};
use palier_workspace::sys::Kind;

use crate::credentials::CREDENTIALS;
use crate::{Input, Plan, lasting_dir};

const MAX_FILE_BYTES: u64 = 4 << 20;

/// What every command can read anyway.
const SYSTEM: [&str; 6] = ["/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64"];
/// The kernel's files and the host's sockets: nothing in them is a toolchain.
const NO_TOOLS: [&str; 4] = ["/proc", "/sys", "/dev", "/run/user"];
/// Directories that hold much else. A part of one may be exposed, but never the whole.
const SHARED: [&str; 8] = ["/etc", "/home", "/root", "/run", "/tmp", "/var/lib", "/var/tmp", "/mnt"];
const SHARED_IN_HOME: [&str; 9] =
    [".cache", ".cargo", ".config", ".gem", ".gradle", ".local/share", ".local/state", ".m2", ".npm"];
/// What a walk does in a directory that other sessions' agents can write, or once could.
#[derive(Clone, Copy, PartialEq)]
enum Distrusted {
    Stop,
    FollowNoLink,
}

pub(crate) struct Survey<'a> {
    pub input: &'a Input<'a>,
    pub home: PathBuf,
    pub plan: Plan,
    /// The files of certificates that the user's settings name.
    pub certificates: Vec<PathBuf>,
    /// What commands can write.
    hostile: Vec<PathBuf>,
    /// For each directory met so far, whether it is the checkout or has been a writable workspace.
    distrusted: RefCell<BTreeMap<PathBuf, bool>>,
    /// Neither these nor anything that holds them may be exposed.
    not_whole: Vec<PathBuf>,
    /// Nor anything in these.
    not_at_all: Vec<PathBuf>,
    read: BTreeSet<PathBuf>,
}

impl<'a> Survey<'a> {
    pub fn new(input: &'a Input<'a>) -> Self {
        let client_home = input.env.get("HOME").map(PathBuf::from).filter(|home| home.is_absolute());
        let home = client_home.or_else(|| input.homes.first().cloned()).unwrap_or_else(|| "/nonexistent".into());
        let own = [input.workspace, input.home, input.tmp].map(PathBuf::from);
        let mut survey = Self {
            input,
            plan: Plan {
                workspace: input.workspace.into(),
                home: input.home.into(),
                real_home: real(home.clone()),
                spelled_home: home.clone(),
                support: input.support.into(),
                ..Plan::default()
            },
            // With namespaces, the commands' /tmp is not the one that is seen from here.
            hostile: own.iter().filter(|dir| *dir != Path::new("/tmp")).chain(input.writable).cloned().collect(),
            distrusted: RefCell::new(input.checkout.map(|top| (top.to_owned(), true)).into_iter().collect()),
            not_whole: SHARED.iter().map(PathBuf::from).chain(own).collect(),
            not_at_all: NO_TOOLS.iter().map(PathBuf::from).chain(input.never_expose.iter().cloned()).collect(),
            read: BTreeSet::new(),
            certificates: Vec::new(),
            home,
        };
        let homes = input.homes.iter().chain([&survey.home]).map(|home| real(home.clone()));
        for home in BTreeSet::from_iter(homes) {
            survey.not_whole.extend(SHARED_IN_HOME.map(|name| real(home.join(name))));
            survey.not_at_all.extend(CREDENTIALS.iter().map(|name| real(home.join(name))));
            survey.not_whole.push(home);
        }
        for name in ["XDG_CACHE_HOME", "XDG_CONFIG_HOME", "XDG_DATA_HOME", "XDG_STATE_HOME", "CARGO_HOME"] {
            survey.not_whole.extend(survey.path_var(name).map(real));
        }
        survey
    }

    pub fn finish(mut self) -> Plan {
        self.plan.read = self.read.into_iter().collect();
        self.plan.distrusted = self.distrusted.take().into_iter().filter_map(|(dir, is)| is.then_some(dir)).collect();
        self.plan
    }

    /// What has been exposed so far.
    pub fn exposed(&self) -> &BTreeSet<PathBuf> {
        &self.read
    }

    /// One of the client's variables, unless it is empty.
    fn var(&self, name: &str) -> Option<&'a str> {
        self.input.env.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn path_var(&self, name: &str) -> Option<PathBuf> {
        self.var(name).map(PathBuf::from).filter(|path| path.is_absolute())
    }

    /// The path in the client's variable `name`, or else `default`, which is relative to the home. There, `$CACHE`,
    /// `$CONFIG`, `$DATA` and `$STATE` stand for the XDG directories.
    pub fn locate(&self, name: &str, default: &str) -> PathBuf {
        self.path_var(name).unwrap_or_else(|| match default.split_once('/') {
            Some(("$CACHE", rest)) => self.locate("XDG_CACHE_HOME", ".cache").join(rest),
            Some(("$CONFIG", rest)) => self.locate("XDG_CONFIG_HOME", ".config").join(rest),
            Some(("$DATA", rest)) => self.locate("XDG_DATA_HOME", ".local/share").join(rest),
            Some(("$STATE", rest)) => self.locate("XDG_STATE_HOME", ".local/state").join(rest),
            _ => self.home.join(default),
        })
    }

    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.plan.env.insert(name.to_owned(), value.into());
    }

    /// The entries of the client's `PATH`.
    pub fn path(&self) -> impl Iterator<Item = &'a Path> + use<'a> {
        self.var("PATH").unwrap_or("/usr/local/bin:/usr/bin:/bin").split(':').map(Path::new)
    }

    /// The first program of this name on the client's `PATH` that no agent is known to have had a hand in. It is for
    /// commands to run, and must never be run from here.
    pub fn which(&self, name: &str) -> Option<PathBuf> {
        let mut candidates = self.path().map(|dir| dir.join(name));
        candidates.find(|path| self.resolve(path).is_some_and(|real| is_program(&real) && self.may_expose(&real)))
    }

    /// Where `path` leads, if it exists and no step on the way is or was under an agent's control.
    pub fn resolve(&self, path: &Path) -> Option<PathBuf> {
        self.follow(path, Distrusted::Stop)
    }

    /// Where `path` leads, for [`Self::expose_alone`].
    pub fn resolve_alone(&self, path: &Path) -> Option<PathBuf> {
        self.follow(path, Distrusted::FollowNoLink)
    }

    fn follow(&self, path: &Path, rule: Distrusted) -> Option<PathBuf> {
        let mut walk = path.is_absolute().then(|| Walk::new(path, Last::Target))?;
        // What forbids a directory also forbids all beneath it, so only a `..` could hide one among the skipped names.
        if path.iter().all(|name| name != "..") && walk.skip_to_last_dir() == Err(Errno::ENOENT) {
            return None;
        }
        let found = walk.run(|walk| {
            if self.hostile.iter().any(|dir| walk.path.starts_with(dir)) {
                return Err(Errno::EACCES);
            }
            let step = walk.look_up()?;
            let dir = match &step {
                Step::Follow(_) => walk.path.parent(),
                Step::Stop(None) => None,
                _ if rule == Distrusted::FollowNoLink => None,
                Step::Stop(Some(found)) if found.stat().kind != Kind::Dir => walk.path.parent(),
                _ => Some(&*walk.path),
            };
            if dir.and_then(|dir| self.distrusted_top(dir)).is_some() { Err(Errno::EACCES) } else { Ok(step) }
        });
        found.ok()?.map(|_| walk.path)
    }

    /// The checkout or the earlier workspace that the canonical `path` lies in.
    fn distrusted_top<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let mut known = self.distrusted.borrow_mut();
        path.ancestors().filter(|dir| dir.parent().is_some()).find(|dir| {
            known.get(*dir).copied().unwrap_or_else(|| {
                let was_workspace = lasting_dir(self.input.state, dir).exists();
                known.insert(dir.into(), was_workspace);
                was_workspace
            })
        })
    }

    /// If `path` was passed over for lying in an earlier workspace, tells the user so, and with what `effect`.
    pub fn warn_if_distrusted(&mut self, path: &Path, effect: &str) {
        let Some(real) = self.resolve_alone(path) else { return };
        let Some(top) = self.distrusted_top(&real) else { return };
        // All of the checkout is readable anyway.
        if self.input.checkout.is_none_or(|checkout| !top.starts_with(checkout)) {
            self.plan.warnings.push(format!(
                "{path:?} lies in {top:?}, which an agent could write, so {effect}: grant what is missing in [palier] \
                 read, or check that directory and remove {:?}",
                lasting_dir(self.input.state, top)
            ));
        }
    }

    /// Whether something could be mounted at `path`, which is missing, with no link on the way and nothing over it.
    pub fn is_free(&self, path: &Path) -> bool {
        let parent = path.ancestors().find(|dir| dir.symlink_metadata().is_ok());
        parent.is_some_and(|dir| dir != path && self.resolve(dir).as_deref() == Some(dir))
            && !self.is_covered(path)
            && !path.starts_with("/opt")
            && !self.input.granted.iter().any(|dir| path.starts_with(dir))
            && self.may_expose(path)
    }

    pub fn may_expose(&self, real: &Path) -> bool {
        !self.not_whole.iter().chain(&self.not_at_all).any(|kept| kept.starts_with(real))
            && !self.not_at_all.iter().any(|kept| real.starts_with(kept))
    }

    /// Lets commands read `path` if that is safe, and then gives where it leads.
    pub fn expose(&mut self, path: &Path) -> Option<PathBuf> {
        self.admit(path, self.resolve(path)?)
    }

    /// Exposes a file of certificates that the user trusts.
    pub fn expose_certificates(&mut self, path: &Path) {
        let real = self.expose(path);
        self.certificates.extend(real);
    }

    /// Like [`Self::expose`], but also where other sessions' agents can write, if no link there is on the way. What is
    /// found at such a path must not lead to anything else being exposed.
    pub fn expose_alone(&mut self, path: &Path) -> Option<PathBuf> {
        self.admit(path, self.resolve_alone(path)?)
    }

    fn admit(&mut self, path: &Path, real: PathBuf) -> Option<PathBuf> {
        if !self.may_expose(&real) || !(real.is_dir() || real.is_file()) {
            return None;
        }
        if !(self.is_covered(path) && self.is_covered(&real)) {
            self.read.insert(path.to_owned());
        }
        Some(real)
    }

    /// Whether commands can read `path` already.
    pub fn is_covered(&self, path: &Path) -> bool {
        is_system(path) || path.ancestors().any(|dir| self.read.contains(dir))
    }

    /// The contents of one of the user's files, for a filter to copy from.
    pub fn contents(&self, path: &Path) -> Option<Vec<u8>> {
        read_regular(&self.resolve(path)?)
    }

    pub fn text(&self, path: &Path) -> Option<String> {
        self.contents(path).map(|bytes| String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').to_owned())
    }
}

fn open_regular(real: &Path) -> Option<fs::File> {
    let flags = OFlag::O_NONBLOCK | OFlag::O_NOFOLLOW;
    let file = fs::File::options().read(true).custom_flags(flags.bits()).open(real).ok()?;
    file.metadata().ok()?.is_file().then_some(file)
}

/// The contents of a small regular file, at a path that has been resolved.
pub(crate) fn read_regular(real: &Path) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    open_regular(real)?.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes).ok()?;
    (bytes.len() as u64 <= MAX_FILE_BYTES).then_some(bytes)
}

/// Whether the kernel could run this. The mode alone does not tell: every document from a FAT drive is executable.
pub(crate) fn is_binary_or_script(real: &Path) -> bool {
    let mut head = [0; 4];
    is_program(real)
        && open_regular(real).is_some_and(|mut file| file.read_exact(&mut head).is_ok())
        && (head == *b"\x7fELF" || head.starts_with(b"#!"))
}

pub(crate) fn is_system(path: &Path) -> bool {
    SYSTEM.iter().any(|dir| path.starts_with(dir))
}

pub(crate) fn is_program(path: &Path) -> bool {
    fs::metadata(path).is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

/// A directory that is kept back is kept back wherever it really is, as in a checkout of dotfiles.
fn real(path: PathBuf) -> PathBuf {
    palier_workspace::trace(&path).end
}
