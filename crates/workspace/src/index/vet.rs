//! Deciding what may go live in a protected file: what the person already had there, and what runs nothing.

use std::{
    collections::HashMap,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::mpsc,
    thread,
    time::{Duration, Instant},
};

use crate::{
    Proposal, Protected, Role, Verdict,
    git::{
        History,
        config::{self, Config, Named, Remote, anchor_of},
        is_reference, pointers,
    },
    trace::{Trace, trace},
};
use nix::fcntl::AT_FDCWD;
use palier_types::{Author, Content, Hash, State, UndoStore};

use crate::{
    Repository,
    guard::file_name,
    sys::{self, Kind},
};

/// How long one repository's history is searched. What is not found by then is held, and the next search goes on.
const PATIENCE: Duration = Duration::from_secs(8);
/// How many searches may be stuck on a named pipe among the objects.
const MAX_LEFT_BEHIND: usize = 4;
/// How many files a symlink may lead to.
const MAX_TARGETS: usize = 1000;

/// What is remembered of one protected file's past. The store keeps these, and does not look into them.
pub type Note = Vec<u8>;

const HAD: &[u8] = b"had ";
const PERSONS_REMOTE: &[u8] = b"remote ";
const AGENTS_REMOTE: &[u8] = b"added ";

/// What the store knows of whose a content is.
pub trait Provenance: UndoStore {
    /// What has been noted of a protected file.
    fn notes(&self, file: &Path) -> io::Result<Vec<Note>>;
    fn add_notes(&self, file: &Path, notes: Vec<Note>) -> io::Result<()>;
    /// The commits that a repository's references have led to, but for the first `known`.
    fn tips(&self, repository: &Path, known: usize) -> io::Result<Vec<(Author, Vec<u8>)>>;
    /// What the checkpoint has at a path.
    fn state_at(&self, file: &Path) -> io::Result<Option<State>>;
}

/// The histories that have been searched, by the directory of their objects.
#[derive(Default)]
pub struct Vetter {
    histories: HashMap<PathBuf, History>,
    left_behind: usize,
}

impl Vetter {
    /// Decides what may go live of a proposal, and notes what should be remembered of it.
    pub fn vet(&mut self, protected: &Protected, store: &dyn Provenance, proposal: &Proposal) -> io::Result<Verdict> {
        let Proposal { path, role, content, .. } = proposal;
        let verdict = |is_fit: bool| Verdict { live: is_fit.then(|| content.clone()), ..Verdict::default() };
        match (role, content) {
            (Role::GitConfig | Role::Other, _) if is_branch(protected, path, content) => Ok(verdict(true)),
            (Role::GitConfig, Content::File { bytes, mode }) => {
                let (verdict, notes) = vet_config(protected, proposal, (bytes, *mode), &store.notes(path)?);
                store.add_notes(path, notes).map(|()| verdict)
            }
            (Role::GitPointer, Content::File { bytes, .. }) => {
                Ok(verdict(pointers::is_harmless(protected, path, bytes)))
            }
            (Role::GitConfig | Role::GitPointer, Content::Link(_)) => Ok(Verdict::default()),
            (Role::Other, _) => {
                let mut had = store.notes(path)?.into_iter().chain(proposal.live.iter().flat_map(versions));
                let is_known = had.any(|had| had == version(content));
                let repository = nearest_repository(protected, path);
                if let Some(Repository { common_dir, .. }) = &repository {
                    let history = self.histories.entry(common_dir.clone()).or_default();
                    history.add_tips(&store.tips(common_dir, history.known_tips)?);
                }
                let mut is_committed = |path: &Path, content: &Content| {
                    repository.as_ref().is_some_and(|repository| self.is_committed(repository, path, content))
                };
                let is_persons = is_known || is_committed(path, content);
                let verdict = match content {
                    Content::Link(target) if is_persons => {
                        vet_link(protected, path, target, &mut is_committed).unwrap_or_default()
                    }
                    _ => verdict(is_persons),
                };
                Ok(verdict)
            }
        }
    }

    /// gix opens objects in a way that waits on a named pipe, so it runs on a thread that can be left behind.
    fn is_committed(&mut self, repository: &Repository, path: &Path, content: &Content) -> bool {
        let Repository { top, common_dir, .. } = repository;
        let (Ok(relative), true) = (path.strip_prefix(top), self.left_behind < MAX_LEFT_BEHIND) else { return false };
        let Some(mut history) = self.histories.remove(common_dir) else { return false };
        let (objects, relative, content) = (common_dir.join("objects"), relative.to_owned(), content.clone());
        let (sender, answer) = mpsc::channel();
        let search = move || {
            sender.send((history.has(objects, &relative, &content, Instant::now() + PATIENCE), history)).is_ok()
        };
        let _ = thread::Builder::new().spawn(search);
        match answer.recv_timeout(PATIENCE + Duration::from_secs(1)) {
            Ok((is_found, history)) => self.histories.insert(common_dir.clone(), history).is_none() && is_found,
            Err(_) => {
                self.left_behind += 1;
                false
            }
        }
    }
}

/// Whether this is a branch named `config` or `hooks/…`, which is protected only because `origin/HEAD` lies beside it.
fn is_branch(protected: &Protected, path: &Path, content: &Content) -> bool {
    protected.relative(path).iter().any(|name| name == "refs")
        && protected.role(path, Kind::File, &|_| false).is_none()
        && content.bytes().is_some_and(|bytes| is_reference(bytes) && !content.is_executable())
}

/// What to remember of content that the person has in a protected file, and that is about to go.
pub fn notes_on(protected: &Protected, Proposal { path, role, content, .. }: &Proposal, notes: &[Note]) -> Vec<Note> {
    match (role, content.bytes()) {
        // The supervisor that says so may be behind the times, and another command may have written it since.
        _ if sys::kind(path).and_then(|kind| protected.role(path, kind, &sys::may_be_file)) != Some(*role) => {
            Vec::new()
        }
        (Role::GitConfig, Some(bytes)) => {
            let persons = config::remotes(bytes).into_iter().filter(|it| !notes.contains(&note_of(AGENTS_REMOTE, it)));
            persons.map(|remote| note_of(PERSONS_REMOTE, &remote)).chain([version(content)]).collect()
        }
        (Role::Other, _) => versions(content),
        _ => Vec::new(),
    }
}

fn vet_config(
    protected: &Protected,
    proposal: &Proposal,
    (bytes, mode): (&[u8], u32),
    notes: &[Note],
) -> (Verdict, Vec<Note>) {
    let (live, mode) = match &proposal.live {
        Some(Content::File { bytes, mode }) => (&bytes[..], *mode),
        Some(Content::Link(_)) => return (Verdict::default(), Vec::new()),
        None => (&[][..], mode),
    };
    let remote = |note: &Note| {
        let (name, url) = note.strip_prefix(PERSONS_REMOTE)?.split_at(memchr::memchr(0, note)? - PERSONS_REMOTE.len());
        Some((name.to_vec(), url[1..].to_vec()))
    };
    let persons_remotes = &notes.iter().filter_map(remote).collect::<Vec<_>>();
    let git_dir = proposal.path.parent().unwrap_or(&proposal.path);
    let named = |text: &[u8]| Named::in_text(text, |value| Some(git_dir.join(value)));
    // While a config was gone, nothing protected the files that it names.
    let is_guarded = |hooks: &PathBuf| {
        let Trace { links, end } = trace(&git_dir.join("..").join(hooks));
        let is_out_of_reach = hooks.is_absolute() && !protected.covers(&end);
        links.keys().all(|link| !protected.covers(link)) && (is_out_of_reach || protected.has_name(&end, Kind::Dir))
    };
    let names_only_guarded = |named: Named| {
        named.worktrees.is_empty()
            && named.includes.is_empty()
            && named.hooks.iter().chain(&named.scripts).all(is_guarded)
    };
    let is_back = notes.contains(&version(&proposal.content)) && named(bytes).is_some_and(names_only_guarded);
    let merge = || Config { protected, path: &proposal.path, live, persons_remotes }.merge(bytes);
    let merged = if is_back { bytes.to_vec() } else { merge() };
    let targets = named(&merged).unwrap_or_default().worktrees.iter().map(|dir| anchor_of(git_dir, dir)).collect();
    let had = config::remotes(live);
    let added = config::remotes(&merged).into_iter().filter(|it| !had.contains(it) && !persons_remotes.contains(it));
    let notes = added.map(|remote| note_of(AGENTS_REMOTE, &remote)).collect();
    (Verdict { targets, ..Verdict::allowing(Content::File { bytes: merged.into(), mode }) }, notes)
}

/// A symlink makes a protected file of what it leads to, so that must be the person's too.
fn vet_link(
    protected: &Protected,
    link: &Path,
    target: &Path,
    is_committed: &mut dyn FnMut(&Path, &Content) -> bool,
) -> Option<Verdict> {
    let trace = trace(&link.parent()?.join(target));
    let mut targets = Vec::from_iter(trace.links.keys().cloned());
    targets.push(trace.end);
    targets.retain(|path| protected.covers(path));
    let (mut pending, mut files) = (targets.clone(), Vec::new());
    for _ in 0..MAX_TARGETS {
        let Some(path) = pending.pop() else {
            return Some(Verdict { live: Some(Content::Link(target.to_owned())), targets, files });
        };
        match sys::kind(&path) {
            None if sys::is_absent(&path) => {}
            Some(Kind::Dir) => {
                pending.extend(sys::entries_of(&path).ok()?.into_iter().map(|(name, _)| path.join(name)))
            }
            Some(kind) if protected.role(&path, kind, &sys::may_be_file).is_some() => {}
            _ => {
                let content =
                    sys::content_at(sys::descend(AT_FDCWD, path.parent()?).ok()?, file_name(&path)).ok()??;
                // A link that is not on the way would lead on to files that have not been looked at.
                let is_file = content.bytes().is_some();
                ((is_file || trace.links.contains_key(&path)) && is_committed(&path, &content)).then_some(())?;
                files.extend(is_file.then_some(path));
            }
        }
    }
    None
}

fn nearest_repository(protected: &Protected, path: &Path) -> Option<Repository> {
    path.ancestors().skip(1).take_while(|dir| protected.covers(dir)).find_map(Repository::as_claimed)
}

/// What tells one content from another. Of a mode, only the right to execute can do harm.
fn version(content: &Content) -> Note {
    let (kind, bytes) = match content {
        Content::Link(target) => (b"l", target.as_os_str().as_bytes()),
        Content::File { bytes, .. } => (if content.is_executable() { b"x" } else { b"f" }, &bytes[..]),
    };
    [HAD, kind, &Hash::of(bytes).0].concat()
}

/// Whoever had a file also had it without the right to execute.
fn versions(content: &Content) -> Vec<Note> {
    let inert = content.bytes().map(|bytes| Content::File { bytes: bytes.clone(), mode: 0 });
    inert.iter().chain([content]).map(version).collect()
}

fn note_of(kind: &[u8], (name, url): &Remote) -> Note {
    [kind, name, b"\0", url].concat()
}
