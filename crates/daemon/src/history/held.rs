//! Held files: what agents have written to protected files, and no person has said yes to.

use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use palier_store::undo::{HELD, Head, HeldSet, Request as Ask, SetId};
use palier_types::Held;

use super::History;
use crate::id;
use crate::sync::lock;

impl History {
    /// What is held in the workspace.
    pub async fn held(&self) -> io::Result<Arc<[Held]>> {
        let cell = Arc::clone(&lock(&self.held));
        let workspace = self.workspace().to_owned();
        let load = || async { Ok(self.store.ask(|reply| Ask::Held(workspace.into(), reply)).await?.into()) };
        cell.get_or_try_init(load).await.cloned()
    }

    /// Call it after anything that may have changed what is held.
    pub fn reload_held(&self) {
        *lock(&self.held) = Arc::default();
    }

    /// Holds files for `call`, in place of what was held at their paths and at `released`. What is left of the call's
    /// `earlier` set moves to the new one.
    pub async fn hold(
        &self,
        call: &Head,
        earlier: Option<SetId>,
        held: Vec<Held>,
        released: Vec<PathBuf>,
    ) -> io::Result<Option<HeldSet>> {
        let head = Head { id: id::new(id::Kind::Held), tool: HELD.to_owned(), seal: call.id.clone(), ..call.clone() };
        let released = released.into_iter().map(Into::into).collect();
        let set = self.store.ask(|reply| Ask::Hold { head, earlier, held, released, reply }).await;
        self.reload_held();
        set
    }
}
