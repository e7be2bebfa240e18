//! The file tools, one function each.
//!
//! Planning and running are the same code. Each tool makes its checks and then calls [`Call::confirm`], before
//! which it changes nothing. A plan stops there, and an approved run compares its seal there.

mod edit;
mod encoding;
mod glob;
mod grep;
mod held;
mod image;
mod list;
mod near;
mod patch;
mod pdf;
mod read;
mod record;
mod replace;
mod store;
mod transfer;
mod tree;
mod walk;
mod write;

use std::{
    fs::File,
    path::{Path, PathBuf},
    sync::{Arc, OnceLock},
};

use nix::{errno::Errno, fcntl::OFlag};
use palier_policy::{Action, Tool};
use palier_types::{UndoStore, escape, words::count};

use palier_types::v1::ErrorCode;
use palier_workspace::{
    Clearance, Done, Failure, Plan, Ruling, Seal, Workspace,
    guard::{NotableEntries, Protection, Secrets},
    resolve::{Last, Place},
    sys::{self, Inode, Kind, Opened},
};

use crate::{FileCall, PathRules, Seen};

/// What a call works with.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub workspace: &'a Workspace,
    pub rules: &'a dyn PathRules,
    /// What a call changes goes here first.
    pub store: &'a dyn UndoStore,
    /// Where an upload comes from, or a download goes.
    pub stream: Option<&'a File>,
}

impl<'a> Context<'a> {
    pub fn new(workspace: &'a Workspace, rules: &'a dyn PathRules, store: &'a dyn UndoStore) -> Self {
        Self { workspace, rules, store, stream: None }
    }

    /// Carries out a call, and also tells which version of a file the agent now knows.
    pub fn run(self, call: &FileCall, clearance: Clearance) -> (Result<Done, Failure>, Option<Seen>) {
        let seen = OnceLock::new();
        let result = self.dispatch(call, Some(clearance), &seen).map_err(|halt| match halt {
            Halt::Failed(failure) => failure,
            Halt::Planned(_) => unreachable!("a call with a clearance does not stop at `confirm`"),
        });
        (result, seen.into_inner())
    }

    /// Says what a call would do, or why it would fail, and changes nothing.
    pub fn plan(self, call: &FileCall) -> Result<Plan, Failure> {
        match self.dispatch(call, None, &OnceLock::new()) {
            Err(Halt::Planned(plan)) => Ok(plan),
            Err(Halt::Failed(failure)) => Err(failure),
            Ok(_) => unreachable!("every tool calls `confirm`"),
        }
    }

    fn dispatch(self, asked: &FileCall, clearance: Option<Clearance>, seen: &OnceLock<Seen>) -> Result<Done, Halt> {
        asked.validate()?;
        let Self { workspace, rules, store, stream } = self;
        let call = &Call { workspace, rules, store, action: asked.tool().into(), clearance, seen };
        let stream = || stream.ok_or_else(|| Failure::Error(ErrorCode::Failed, "The transfer has no stream.".into()));
        macro_rules! call_function {
            ($($tool:ident $level:ident $class:ident $names:tt $(=> $module:ident::$function:ident $fields:tt)?;)*) => {
                match asked {
                    $($(FileCall::$tool(args) => $module::$function(call, args),)?)*
                    FileCall::Upload(upload) => transfer::upload(call, upload, stream()?),
                    FileCall::Download(path) => transfer::download(call, path, stream()?),
                    FileCall::Stat(path) => transfer::stat(call, path),
                }
            };
        }
        palier_policy::tool_table!(call_function)
    }
}

/// Why a tool stopped before its end.
enum Halt {
    Failed(Failure),
    Planned(Plan),
}

impl From<Failure> for Halt {
    fn from(failure: Failure) -> Self {
        Self::Failed(failure)
    }
}

fn error<T, E: From<Failure>>(code: ErrorCode, message: String) -> Result<T, E> {
    Err(Failure::Error(code, message).into())
}

/// Joins the parts of a message.
fn sentences(parts: impl IntoIterator<Item = Option<String>>) -> String {
    Vec::from_iter(parts.into_iter().flatten()).join(" ")
}

/// Builds a [`Seal`] from parts, so that no two lists of parts give the same one.
#[derive(Default)]
struct Sealer(blake3::Hasher);

impl Sealer {
    fn bytes(&mut self, part: &[u8]) -> &mut Self {
        self.0.update(&part.len().to_le_bytes()).update(part);
        self
    }

    fn path(&mut self, path: &Path) -> &mut Self {
        self.bytes(path.as_os_str().as_encoded_bytes())
    }

    fn seal(&self) -> Seal {
        Seal(self.0.finalize().into())
    }
}

/// What a person is told of a call.
#[derive(Default)]
struct Description {
    summary: String,
    diff: String,
    warning: Option<String>,
    is_protected: bool,
}

impl From<String> for Description {
    fn from(summary: String) -> Self {
        Self { summary, ..Self::default() }
    }
}

/// What every tool works with.
#[derive(Clone, Copy)]
struct Call<'a> {
    workspace: &'a Workspace,
    rules: &'a dyn PathRules,
    store: &'a dyn UndoStore,
    /// What its paths are judged for.
    action: Action,
    /// Nothing while planning.
    clearance: Option<Clearance>,
    seen: &'a OnceLock<Seen>,
}

impl<'a> Call<'a> {
    /// The same call, for a part of it that does what the tool `like` does.
    fn acting(&self, like: Tool) -> Self {
        Self { action: Action { like, ..self.action }, ..*self }
    }

    /// Lets a call go on, or stops it so that a person can be asked. `describe` says what they are shown. `state` adds
    /// to the [`Seal`], a hash of what must not change while they decide. Neither runs unless it is needed.
    fn confirm(
        &self,
        place: &Place,
        state: impl FnOnce(&mut Sealer),
        describe: impl FnOnce() -> Result<Description, Failure>,
    ) -> Result<(), Halt> {
        let seal = || {
            let mut sealer = Sealer::default();
            state(sealer.path(&place.path));
            sealer.seal()
        };
        match self.clearance {
            None => {
                let Description { summary, diff, warning, is_protected } = describe()?;
                Err(Halt::Planned(Plan { summary: escape::line(&summary), diff, warning, is_protected, seal: seal() }))
            }
            Some(Clearance::Approved(shown)) if shown != seal() => error(
                ErrorCode::Conflict,
                format!(
                    "{} changed while the call awaited approval, so nothing was done. Look at it again, then repeat \
                 the call.",
                    self.show(&place.path)
                ),
            ),
            Some(_) => Ok(()),
        }
    }

    fn show(&self, path: &Path) -> String {
        self.workspace.show(path)
    }

    /// Applies the profile's rules to a path.
    fn judge(&self, path: &Path) -> Result<(), Failure> {
        match self.rules.judge(self.action, path) {
            Ruling::Deny(message) => Err(Failure::Denied(ErrorCode::DeniedByRule, message)),
            Ruling::Ask if self.clearance == Some(Clearance::Rule) => Err(Failure::NeedsApproval),
            Ruling::Ask | Ruling::Allow => Ok(()),
        }
    }

    /// Applies the rules to both names of a file. A refusal of either outweighs a question.
    fn judge_paths(&self, requested: &Path, resolved: &Path) -> Result<(), Failure> {
        match self.judge(resolved) {
            ruling @ Err(Failure::Denied(..)) => ruling,
            ruling if requested.as_os_str() == resolved.as_os_str() => ruling,
            ruling => self.judge(requested).and(ruling),
        }
    }

    fn judge_both(&self, typed: &str, place: &Place) -> Result<(), Failure> {
        self.judge_paths(&self.workspace.requested(typed), &place.path)
    }

    /// Applies the rules to where a walk starts. A rule such as "only `*.md`" denies every directory and allows files
    /// in them, so the refusal of a directory is handed back, to be used if nothing beneath it is allowed.
    fn judge_start(&self, typed: &str, place: &Place) -> Result<Option<Failure>, Failure> {
        match self.judge_both(typed, place) {
            Err(refusal @ Failure::Denied(..)) if place.stat.is_some_and(|stat| stat.kind == Kind::Dir) => {
                Ok(Some(refusal))
            }
            ruling => ruling.map(|()| None),
        }
    }

    /// Resolves a path that the rules allow.
    fn reach(&self, typed: &str, last: Last) -> Result<Place<'a>, Failure> {
        let place = self.workspace.resolve(typed, last)?;
        self.judge_both(typed, &place)?;
        Ok(place)
    }

    /// Resolves a path that the rules allow, in a root that may be changed.
    fn reach_writable(&self, typed: &str, last: Last) -> Result<Place<'a>, Failure> {
        let place = self.workspace.resolve(typed, last)?;
        if !self.workspace.is_writable(&place.path) {
            return Err(Failure::Denied(
                ErrorCode::ReadOnly,
                format!(
                    "{typed} is read-only for this agent, and was not changed. Changing it needs a writable workspace, \
                 or a `write` grant in the [palier] table of the agent's profile."
                ),
            ));
        }
        self.judge_both(typed, &place)?;
        Ok(place)
    }

    /// Opens a regular file. Anything else is refused before it is opened, and again after, in case of a swap.
    fn open(&self, place: &Place, verb: &str, access: OFlag) -> Result<File, Failure> {
        let shown = || self.show(&place.path);
        match place.stat.map(|stat| stat.kind) {
            Some(Kind::File) => sys::open_file(&place.dir, &place.name, access),
            Some(Kind::Dir) => {
                return error(ErrorCode::IsDirectory, format!("Cannot {verb} {}: it is a directory.", shown()));
            }
            Some(_) => {
                return error(
                    ErrorCode::Unsupported,
                    format!("Cannot {verb} {}: it is a pipe, a socket or a device, not a regular file.", shown()),
                );
            }
            None => return Err(self.missing(verb, place)),
        }
        .map_err(|errno| self.failed(verb, &place.path, errno))
    }

    fn failed(&self, verb: &str, path: &Path, error: impl Into<std::io::Error>) -> Failure {
        Failure::os(&format!("{verb} {}", self.show(path)), error)
    }

    /// The error for a place where nothing is.
    fn missing(&self, verb: &str, place: &Place) -> Failure {
        let absent = self.failed(verb, &place.path, Errno::ENOENT).to_string();
        Failure::Error(ErrorCode::NotFound, sentences([Some(absent), self.near_name(place)]))
    }

    /// Opens a regular file for reading, unless it is a secret.
    fn open_to_read(&self, place: &Place, verb: &str) -> Result<Opened, Failure> {
        let file = self.open(place, verb, OFlag::O_RDONLY)?;
        let opened = Opened::new(file).map_err(|error| self.failed(verb, &place.path, error))?;
        // Only through a hard or symbolic link can a name elsewhere in the tree make this file a secret.
        let notable = match opened.stat.linked || !place.links.is_empty() {
            true => self.notable_entries(&[place]),
            false => self.workspace.notable_entries_above(&place.path),
        };
        self.refuse_secret(&notable, &place.path, &opened)?;
        Ok(opened)
    }

    /// The notable entries of the whole workspace, and those on the way to `places`, which may lie where a scan does
    /// not go.
    fn notable_entries(&self, places: &[&Place]) -> Arc<NotableEntries> {
        let guard = &self.workspace.guard;
        let mut notable = self.workspace.notable_entries();
        for place in places {
            let in_a_root = |dir: &&Path| self.workspace.roots.iter().any(|root| dir.starts_with(&root.path));
            let markers = place
                .path
                .ancestors()
                .take_while(in_a_root)
                .flat_map(|dir| [".git", "HEAD"].map(|name| dir.join(name)));
            let on_the_way: Vec<PathBuf> = markers.chain(place.links.iter().cloned()).collect();
            for path in on_the_way {
                if !notable.contains_key(&path)
                    && let Some(kind) = sys::kind(&path).filter(|kind| guard.is_notable(&path, *kind))
                {
                    Arc::make_mut(&mut notable).insert(path, kind);
                }
            }
        }
        notable
    }

    fn secrets<'s>(&'s self, notable: &'s NotableEntries) -> Secrets<'s> {
        Secrets::new(&self.workspace.guard, notable)
    }

    fn refuse_secret(&self, notable: &NotableEntries, path: &Path, opened: &Opened) -> Result<(), Failure> {
        let is_secret = self.may_be_secret(path, &opened.stat) && self.secrets(notable).include(path, opened);
        if is_secret { Err(self.secret(path)) } else { Ok(()) }
    }

    /// What is in the commands' `/tmp` and home is their own, unless it has another name elsewhere.
    fn may_be_secret(&self, path: &Path, stat: &sys::Stat) -> bool {
        stat.linked || !self.workspace.is_scratch(path)
    }

    fn secret(&self, path: &Path) -> Failure {
        Failure::Denied(
            ErrorCode::Secret,
            format!(
                "{} is a secret: no tool can read, change, move or delete it. If the task needs that, ask the user.",
                self.show(path)
            ),
        )
    }

    fn refuse_protected(
        &self,
        protection: &Protection,
        path: &Path,
        kind: Kind,
        inode: Option<Inode>,
    ) -> Result<(), Failure> {
        protection.objection(path, kind, inode).map_or(Ok(()), |why| {
            Err(Failure::Denied(ErrorCode::Protected, format!(
                "{} is protected: {why}. Nothing was changed. If the task needs this, do it with bash, or tell the user.",
                self.show(path)
            )))
        })
    }
}
