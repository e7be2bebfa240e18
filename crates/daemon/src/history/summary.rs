//! Changes in a few words.

use std::io;

use palier_changes::{Delta, words};
use palier_worker::recorder::Request;

use super::History;

impl History {
    /// Like [`words::summary`], but tells of a commit as a commit. Only the recorder reads what git's files hold.
    pub async fn summary(&self, deltas: &[Delta]) -> io::Result<String> {
        if !deltas.iter().any(|delta| delta.is_in_git() || !delta.path.starts_with(self.workspace())) {
            return Ok(words::summary(deltas));
        }
        self.turn().await.ask(&mut self.clerk(), &Request::Summary(deltas.to_vec())).await
    }
}
