//! The daemon's end of the store worker.

use std::borrow::BorrowMut;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use palier_channel::{Outgoing, Reply};
use palier_store::Retention;
use palier_store::undo::{self, Owner, Request, Secret, SetId};
use palier_types::Mark;
use palier_workers::Assignment;
use palier_workers::store::Spec;
use serde::de::DeserializeOwned;

use crate::sync::lock;
use crate::task::spawn;
use crate::worker::{Worker, landlock_abi};

/// The largest answer. It has room for the changes of a command that removed several million files.
const ANSWER_BYTES: usize = 1 << 30;

/// How long the worker is kept after its last request, once no workspace is in use.
const IDLE_TIME: Duration = Duration::from_secs(30);

/// The marks that agents have left their secrets with, and where each was then.
pub type OwnSecrets = BTreeMap<Mark, PathBuf>;

#[derive(Clone)]
pub struct Store {
    connection: Arc<tokio::sync::Mutex<Connection>>,
    database: Database,
    pub owner: Owner,
    /// The secrets that agents made. It is another `Arc` after each change.
    own_secrets: Arc<Mutex<Arc<OwnSecrets>>>,
}

struct Connection {
    spec: Spec,
    owner: Owner,
    /// Absent after it has died or rested, until the next request starts another.
    worker: Option<Worker>,
    last_used: Instant,
    database: Database,
}

/// The store's file, and its inode once a worker has opened it. The ids of open sets mean nothing in another.
#[derive(Clone)]
struct Database(Arc<(PathBuf, OnceLock<u64>)>);

impl Database {
    fn check(&self) -> io::Result<()> {
        let (path, inode) = &*self.0;
        match inode.get().is_none_or(|inode| path.metadata().is_ok_and(|file| file.ino() == *inode)) {
            true => Ok(()),
            false => Err(io::Error::other(undo::Error::Gone(path.clone()))),
        }
    }

    fn note_opened(&self) -> io::Result<()> {
        let (path, inode) = &*self.0;
        path.metadata().map(|file| _ = inode.set(file.ino()))
    }
}

impl Store {
    /// Starts the worker, which opens the store in `state`, or makes it.
    pub async fn open(state: &Path, retention: Retention) -> io::Result<Self> {
        let owner = Owner::new(state)?;
        let spec = Spec { abi: landlock_abi().ok(), state: state.to_owned(), owner: owner.name().into(), retention };
        let database = Database(Arc::new((state.join(undo::FILE), OnceLock::new())));
        let connection = Connection {
            spec,
            owner: owner.clone(),
            worker: None,
            last_used: Instant::now(),
            database: database.clone(),
        };
        let store = Self { connection: Arc::new(connection.into()), database, owner, own_secrets: Arc::default() };
        store.learn_own_secrets(store.ask(Request::OwnSecrets).await?);
        Ok(store)
    }

    /// Sends a request, and gives its answer. Requests are carried out in the order of these calls, whether or not their
    /// answers are awaited.
    pub fn ask<T: DeserializeOwned + Send + 'static, F: FnOnce(Reply<T>) -> Request>(
        &self,
        request: F,
    ) -> impl Future<Output = io::Result<T>> + use<T, F> {
        let answer = self.ask_with_files(request);
        async { Ok(answer.await?.0) }
    }

    /// The same, with the descriptors that come with the answer.
    pub fn ask_with_files<T: DeserializeOwned + Send + 'static, F: FnOnce(Reply<T>) -> Request>(
        &self,
        request: F,
    ) -> impl Future<Output = io::Result<(T, Vec<OwnedFd>)>> + use<T, F> {
        let (connection, request) = (Arc::clone(&self.connection), Reply::request(request));
        // A task of its own, since a caller that is cancelled must not leave half a frame on the link.
        let answer = spawn(async move { connection.lock().await.exchange(request).await });
        async { answer.await? }
    }

    /// Sends a request whose answer nobody need wait for. If it fails, that is logged.
    pub fn tell<T: DeserializeOwned + Send + 'static>(&self, request: impl FnOnce(Reply<T>) -> Request) {
        let (connection, request) = (Arc::clone(&self.connection), Reply::request(request));
        spawn(async move {
            if let Err(error) = connection.lock().await.exchange::<T>(request).await {
                tracing::warn!(%error, "the undo store failed");
            }
        });
    }

    /// Closes a command's set as done, and forgets its claims.
    pub async fn finish_and_release(&self, set: SetId, notes: Vec<String>) -> io::Result<()> {
        self.ask(|reply| Request::Finish(set, notes, reply)).await?;
        self.ask(|reply| Request::ReleaseClaims(set, reply)).await
    }

    /// Fails if the store's file has been removed or replaced, without waking the worker.
    pub fn check(&self) -> io::Result<()> {
        self.database.check()
    }

    /// Whether a new request would have to wait behind another.
    pub fn is_busy(&self) -> bool {
        self.connection.try_lock().is_err()
    }

    pub fn set_retention(&self, retention: Retention) {
        self.tell(|reply| Request::SetRetention(retention, reply));
    }

    pub fn own_secrets(&self) -> Arc<OwnSecrets> {
        Arc::clone(&lock(&self.own_secrets))
    }

    pub async fn add_own_secrets(&self, secrets: Vec<Secret>) -> io::Result<()> {
        self.ask(|reply| Request::AddOwnSecrets(secrets.clone(), reply)).await?;
        self.learn_own_secrets(secrets);
        Ok(())
    }

    fn learn_own_secrets(&self, secrets: Vec<Secret>) {
        let (mut own, new) = (lock(&self.own_secrets), secrets.into_iter().map(|(path, mark)| (mark, path.into())));
        *own = Arc::new(OwnSecrets::clone(&own).into_iter().chain(new).collect());
    }

    /// Opens the lock that is held from judging a path in `workspace` until changing it, so that no rename comes
    /// between. Every daemon that shares the store has the same one.
    pub fn tree_lock(&self, workspace: &Path) -> io::Result<File> {
        let dir = self.owner.dir.ancestors().nth(2).unwrap_or(&self.owner.dir).join("locks");
        let path = dir.join(&blake3::hash(workspace.as_os_str().as_encoded_bytes()).to_hex()[..32]);
        File::open(&path).or_else(|_| fs::create_dir_all(dir).and_then(|()| File::create(path)))
    }

    /// Lets go of a worker that has long had no request. No workspace may be in use, since it keeps track of their looks.
    pub fn rest(&self) {
        if let Ok(mut connection) = Arc::clone(&self.connection).try_lock_owned()
            && connection.last_used.elapsed() > IDLE_TIME
            && let Some(worker) = connection.worker.take()
        {
            // The next one must not open the store while this one is closing it.
            spawn(async move { (worker.finish().await, drop(connection)) });
        }
    }

    /// Waits until every request so far is carried out, and the worker has closed the store.
    pub async fn shut_down(&self) {
        let connection = Arc::clone(&self.connection);
        let take_worker = async move { connection.lock().await.worker.take() };
        if let Ok(Some(worker)) = spawn(take_worker).await {
            worker.finish().await;
        }
    }
}

impl Connection {
    async fn exchange<T: DeserializeOwned>(&mut self, request: Request) -> io::Result<(T, Vec<OwnedFd>)> {
        if let Request::SetRetention(retention, _) = request {
            self.spec.retention = retention;
        }
        // If these fail, a change that has been made stays open and cannot be undone until the next start. Each has the
        // same effect if it is carried out twice, so one that a dying worker has left unanswered is sent again.
        use Request::{Deltas, Finish, FinishCommand, Narrow, Spend};
        let is_repeatable = matches!(request, Deltas(..) | Narrow(..) | Spend { .. } | Finish(..) | FinishCommand(..));
        let mut frame = Outgoing::new(request, &[])?;
        if is_repeatable {
            let answer = self.send(&mut frame).await;
            return if answer.is_err() && self.worker.is_none() { self.send(frame).await } else { answer };
        }
        self.send(frame).await
    }

    async fn send<T: DeserializeOwned>(
        &mut self,
        mut frame: impl BorrowMut<Outgoing<'static>>,
    ) -> io::Result<(T, Vec<OwnedFd>)> {
        // A worker that died while it was idle never saw the request, so a new one can safely be given it.
        let mut worker = loop {
            let is_new = self.worker.is_none();
            let mut worker =
                if let Some(worker) = self.worker.take() { worker } else { Box::pin(self.start()).await? };
            match worker.link.send_frame(frame.borrow_mut()).await {
                Err(_) if !is_new => {}
                sent => break sent.map(|()| worker)?,
            }
        };
        drop(frame);
        let failed = |error| io::Error::other(format!("the undo store failed: {error}"));
        let (answer, files) = worker.link.receive_with::<Result<T, String>>().await.map_err(failed)?;
        (self.worker, self.last_used) = (Some(worker), Instant::now());
        Ok((answer.map_err(io::Error::other)?, files))
    }

    async fn start(&mut self) -> io::Result<Worker> {
        self.database.check()?;
        let mut worker = Worker::start(&Assignment::Store(self.spec.clone()), &[self.owner.lock.as_fd()]).await?;
        worker.link.set_limit(ANSWER_BYTES);
        self.database.note_opened().map(|()| worker)
    }
}
