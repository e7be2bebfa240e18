//! The undo store, as the daemon's one thread uses it.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, mpsc};

use palier_store::Retention;
use palier_store::undo::{self, Owner, Undo};
use palier_types::Mark;
use tokio::sync::oneshot;

use crate::lock;

type Task = Box<dyn FnOnce() + Send>;

/// The marks that agents have left their secrets with, and where each was then.
pub type OwnSecrets = BTreeMap<Mark, PathBuf>;

#[derive(Clone)]
pub struct Store {
    undo: Arc<Mutex<Undo>>,
    /// A change to it is taken up by the next use of the store.
    retention: Arc<Mutex<Retention>>,
    /// One thread takes these in order. A pool would grow by a thread, and its heap, for each call that waits.
    tasks: mpsc::Sender<Task>,
    pub owner: Owner,
    /// The secrets that agents made. It is another `Arc` after each change.
    own_secrets: Arc<Mutex<Arc<OwnSecrets>>>,
}

impl Store {
    pub fn new(undo: Undo) -> io::Result<Self> {
        let (tasks, waiting) = mpsc::channel::<Task>();
        let serve = move || waiting.iter().for_each(|task| drop(catch_unwind(AssertUnwindSafe(task))));
        std::thread::Builder::new().name("undo".into()).spawn(serve)?;
        let (owner, retention) = (undo.owner().clone(), Arc::new(undo.retention.into()));
        let own_secrets = Arc::new(Mutex::new(Arc::new(undo.own_secrets().map_err(io::Error::other)?)));
        Ok(Self { undo: Arc::new(undo.into()), retention, tasks, owner, own_secrets })
    }

    pub fn own_secrets(&self) -> Arc<OwnSecrets> {
        Arc::clone(&lock(&self.own_secrets))
    }

    pub async fn add_own_secrets(&self, secrets: Vec<(PathBuf, Mark)>) -> io::Result<()> {
        let secrets = self.run(move |undo| undo.add_own_secrets(&secrets).map(|()| secrets)).await?;
        let mut own = lock(&self.own_secrets);
        *own = Arc::new(
            OwnSecrets::clone(&own).into_iter().chain(secrets.into_iter().map(|(path, mark)| (mark, path))).collect(),
        );
        Ok(())
    }

    /// Opens the lock that whoever judges a path in `workspace` and then changes it holds, so that no rename comes
    /// between. Every daemon that shares the store has the same one.
    pub fn tree_lock(&self, workspace: &Path) -> io::Result<File> {
        let dir = self.owner.dir.ancestors().nth(2).unwrap_or(&self.owner.dir).join("locks");
        let path = dir.join(&blake3::hash(workspace.as_os_str().as_encoded_bytes()).to_hex()[..32]);
        File::open(&path).or_else(|_| fs::create_dir_all(dir).and_then(|()| File::create(path)))
    }

    pub fn set_retention(&self, retention: Retention) {
        *lock(&self.retention) = retention;
    }

    /// Runs `work` on the store's thread, since it may sync or compress.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Undo) -> undo::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        let (undo, retention) = (Arc::clone(&self.undo), *lock(&self.retention));
        let work = move || {
            let mut undo = lock(&undo);
            undo.retention = retention;
            work(&undo)
        };
        let (done, outcome) = oneshot::channel();
        // A task that is not taken, or panics, drops `done`.
        let _ = self.tasks.send(Box::new(move || drop(done.send(work()))));
        outcome.await.map_err(|_| io::Error::other("the undo store failed"))?.map_err(io::Error::other)
    }

    /// Runs `work`, which touches a row or two, on this thread if the store is free. Waking another would cost more.
    pub async fn quick<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Undo) -> undo::Result<T> + Send + 'static,
    ) -> io::Result<T> {
        if let Ok(undo) = self.undo.try_lock() {
            return work(&undo).map_err(io::Error::other);
        }
        self.run(work).await
    }
}
