//! Changes in a few words.

use std::io;

use palier_types::{Delta, words};
use palier_workers::recorder::Request;

use super::History;

impl History {
    /// Like [`words::summary`], but tells of a commit as a commit. Only the recorder reads what git's files hold.
    pub async fn summary(&self, deltas: &[Delta]) -> io::Result<String> {
        if !deltas.iter().any(|delta| delta.is_in_git() || !delta.path.starts_with(self.workspace())) {
            return Ok(words::summary(deltas));
        }
        self.lock_recorder().await.ask(&mut self.store_access(), &Request::Summary(deltas.to_vec())).await
    }
}
