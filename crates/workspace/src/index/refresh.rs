//! Keeping the masks up to date.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::{
    masks::{Findings, Guarding, Masks},
    vet::{self, Provenance, Vetter},
};
use crate::{Proposal, Protected, Verdict, git::Refs, names};
use palier_types::{Mark, RefFile};

use crate::{Repository, Workspace, guard::Guard, survey::Survey, tree::Tree};

const MAX_CHANGED_DIRS: usize = 10_000;

/// What is secret and what is protected in the trees of [`Workspace::index_roots`].
pub struct Index {
    guard: Arc<Guard>,
    /// Where commands can write: the workspace, git's directories and the grants.
    pub(super) writable: Vec<PathBuf>,
    /// Where files may be set aside. The process may be able to rename more, for the sake of other sessions.
    pub(super) changeable: Vec<PathBuf>,
    pub(super) survey: Survey,
    pub(super) findings: Findings,
    guarding: Guarding,
    /// Whether the findings must be derived again, whatever has happened in the tree.
    is_stale: bool,
    generation: u64,
    refs: Refs,
    /// What has appeared among the repositories' references since that was last asked.
    tips: Vec<RefFile>,
    vetter: Vetter,
    /// Where things have happened since that was last asked. Nothing, if it may be anywhere.
    changed_dirs: Option<BTreeSet<PathBuf>>,
}

impl Index {
    /// An index with a model of the tree to itself. It reads nothing until it is first refreshed.
    pub fn new(workspace: &Workspace) -> Self {
        Self::in_tree(&Tree::default(), workspace)
    }

    /// An index that shares a model. If that has too few watches, it is as exact, but reads the whole tree at each refresh.
    pub fn in_tree(tree: &Tree, workspace: &Workspace) -> Self {
        let guard = workspace.guard.clone();
        // A read-only workspace counts too: a person can grant it for one command.
        let grants = workspace.roots.iter().filter(|root| root.writable).map(|root| root.path.clone());
        let git_dir = workspace.repository().map(|found| found.common_dir.clone());
        let outer_git_dir = git_dir.clone().filter(|_| workspace.roots[0].writable);
        Self {
            changeable: grants.clone().chain(outer_git_dir).collect(),
            writable: [workspace.path().to_owned()].into_iter().chain(grants).chain(git_dir).collect(),
            survey: Survey::for_masks(tree, &guard, workspace.index_roots()),
            guard,
            findings: Findings::default(),
            guarding: Guarding::Mounts,
            is_stale: false,
            generation: 0,
            refs: Refs::default(),
            tips: Vec::new(),
            vetter: Vetter::default(),
            changed_dirs: None,
        }
    }

    /// Chooses what its masks are for, before the first refresh.
    pub fn for_guarding(self, guarding: Guarding) -> Self {
        Self { guarding, ..self }
    }

    /// Says which secrets agents made. Those get no mask.
    pub fn set_own_secrets(&mut self, marks: &[Mark]) {
        self.is_stale |= self.guard.set_own_secrets(marks);
    }

    /// The masks as they are now, and their generation. That number changes when the masks do, and when a masked
    /// path has come to name another file, so mounts that were made for it can be kept as long as it stays.
    ///
    /// When nothing has happened this is one `read`.
    pub fn refresh(&mut self) -> (u64, &Masks) {
        let changes = self.survey.update();
        self.changed_dirs = match (self.changed_dirs.take(), &changes) {
            (Some(mut changed_dirs), Some(changes)) if changed_dirs.len() + changes.len() <= MAX_CHANGED_DIRS => {
                changed_dirs.extend(changes.iter().filter_map(|change| change.path.parent()).map(Path::to_owned));
                Some(changed_dirs)
            }
            _ => None,
        };
        let (stale, replaced) = match changes {
            // The kernel drops a mask when it finds that a server has replaced the file, which may keep its inode number.
            None => (true, self.survey.subscriber.has_remote()),
            Some(changes) => (
                changes.iter().any(|change| self.findings.depend_on(change)),
                changes.iter().any(|change| change.is_replaced && self.findings.masks.lists(&change.path)),
            ),
        };
        if std::mem::take(&mut self.is_stale) || stale {
            let new = Findings::new(&self.guard, &self.survey, &self.writable, self.guarding);
            let differs = new.masks != self.findings.masks || new.identities != self.findings.identities;
            self.generation += u64::from(differs || replaced);
            self.findings = new;
            self.read_refs();
        }
        (self.generation, &self.findings.masks)
    }

    /// The files that the last refresh hid.
    pub fn secrets(&self) -> &[(PathBuf, Mark)] {
        &self.findings.secrets
    }

    /// Reads the references, though no event may have told of a change: a new hard link raises none.
    pub fn read_refs(&mut self) {
        // A `HEAD` suffices: the rest of a repository can be added without a supervisor being told.
        let heads = self.survey.notable.keys().filter(|path| path.ends_with("HEAD") && !names::is_among_refs(path));
        let dirs = heads.filter_map(|head| head.parent()).chain(self.findings.git_dirs.iter().map(PathBuf::as_path));
        for dir in BTreeSet::from_iter(dirs) {
            self.tips.extend(self.refs.read(dir, &Repository::of_git_dir(dir, dir.to_owned()).common_dir));
        }
    }

    /// What refreshes have found among the repositories' references since this was last asked.
    pub fn take_tips(&mut self) -> Vec<RefFile> {
        std::mem::take(&mut self.tips)
    }

    /// Decides what may go live of a proposal, by the masks of the last refresh.
    pub fn vet(&mut self, store: &dyn Provenance, proposal: &Proposal) -> io::Result<Verdict> {
        let protected = Protected::new(self.findings.masks.supervised.clone());
        protected.map_or_else(|_| Ok(Verdict::default()), |protected| self.vetter.vet(&protected, store, proposal))
    }

    /// Notes that the person had this content, which is about to go, so that it may come back.
    pub fn retire(&self, store: &dyn Provenance, proposal: &Proposal) -> io::Result<()> {
        let Ok(protected) = Protected::new(self.findings.masks.supervised.clone()) else { return Ok(()) };
        store.add_notes(&proposal.path, vet::notes_on(&protected, proposal, &store.notes(&proposal.path)?))
    }

    /// The directories in which refreshes have found changes since this was last asked. Nothing, if it may be any.
    pub fn take_changed_dirs(&mut self) -> Option<BTreeSet<PathBuf>> {
        self.changed_dirs.replace(BTreeSet::new())
    }

    /// The [signals](crate::tree::Subscriber::signals) that a refresh would find nothing new, if there are any.
    pub fn signals(&self) -> Option<[std::os::fd::OwnedFd; 2]> {
        self.survey.subscriber.signals()
    }

    /// Whether the last refresh left every directory watched. If not, the next one reads the whole tree.
    pub fn is_watching(&self) -> bool {
        self.survey.subscriber.is_watching()
    }
}
