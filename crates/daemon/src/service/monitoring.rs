//! The pages of the metrics port.

use std::io;
use std::sync::Arc;

use palier_api::v1::Level;
use palier_listener::{PATIENCE, Page};
use tokio::io::AsyncWriteExt;
use tokio::time::timeout;

use crate::daemon::Daemon;
use crate::listener::{Connection, Port};
use crate::metrics::{self, State};
use crate::task::{spawn, unblock};

pub async fn serve(daemon: Arc<Daemon>, mut port: Port) {
    loop {
        let client = port.accept().await;
        if let Ok(connection) = port.hand_over(client).await {
            spawn(answer(Arc::clone(&daemon), connection));
        }
    }
}

async fn answer(daemon: Arc<Daemon>, mut connection: Connection) -> io::Result<()> {
    let text = match connection.greeting().await? {
        Page::Health if daemon.sessions.is_stopping() => String::new(),
        Page::Health => "ok\n".to_owned(),
        Page::Metrics => metrics::text(state(&daemon).await),
    };
    timeout(PATIENCE, connection.stream.write_all(text.as_bytes())).await?
}

async fn state(daemon: &Daemon) -> State {
    let dir = daemon.dirs.state.clone();
    let size = move |name: &str| {
        let files = ["db", "db-wal"].map(|ending| dir.join(format!("{name}.{ending}")).metadata());
        (name.to_owned(), files.iter().flatten().map(|file| file.len()).sum())
    };
    let stores = unblock(move || ["audit", "undo"].map(size).into()).await;
    let sessions = daemon.sessions.all();
    let sessions = sessions.iter().map(|session| &session.description);
    // A level with no session is listed too, so that a graph shows a zero.
    let none = [Level::Safe, Level::Neutral, Level::Destructive, Level::Yolo].map(|level| (level.name(), 0));
    State {
        prompts: daemon.prompts.count(),
        connections: daemon.clients.connections(),
        levels: sessions.clone().map(|session| (session.level().name(), 1)).chain(none).collect(),
        gaps: sessions.flat_map(|session| &session.gaps).map(|gap| (gap.name.clone(), 1)).collect(),
        stores,
    }
}
