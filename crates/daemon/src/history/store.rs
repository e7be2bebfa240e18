//! The undo store, as the daemon's one thread uses it.

use std::io;
use std::sync::{Arc, Mutex};

use palier_store::Retention;
use palier_store::undo::{self, Owner, Undo};

use crate::lock;

#[derive(Clone)]
pub struct Store {
    undo: Arc<Mutex<Undo>>,
    /// A change to it is taken up by the next use of the store.
    retention: Arc<Mutex<Retention>>,
    pub owner: Owner,
}

impl Store {
    pub fn new(undo: Undo) -> Self {
        Self { owner: undo.owner().clone(), retention: Arc::new(undo.retention.into()), undo: Arc::new(undo.into()) }
    }

    pub fn set_retention(&self, retention: Retention) {
        *lock(&self.retention) = retention;
    }

    /// Runs `work` on another thread, since it may sync or compress.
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
        tokio::task::spawn_blocking(work).await?.map_err(io::Error::other)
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
