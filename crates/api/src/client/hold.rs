//! Ties a session to this process.

use std::time::Duration;

use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};
use tonic::Status;

use super::{Client, is_from_transport};
use crate::v1;

/// For how long a remote daemon is tried again, and how often. By default its sessions wait as long.
const PATIENCE: Duration = Duration::from_secs(60);
const RETRY: Duration = Duration::from_millis(500);

/// Keeps a session open. When this is dropped the session closes: at once, or a minute later if it is remote.
pub struct Hold(JoinSet<()>);

impl Hold {
    /// Waits until the session has closed, or the daemon has gone.
    pub async fn ended(&mut self) {
        self.0.join_next().await;
    }
}

impl Client {
    /// Holds a session. A remote one is held again whenever the connection breaks.
    pub async fn hold(&self, session: &v1::Session) -> Result<Hold, Status> {
        let patience = if session.client.is_empty() { Duration::ZERO } else { PATIENCE };
        let (mut agent, request) = (self.agent.clone(), v1::HoldSessionRequest { session_id: session.id.clone() });
        let (mut stream, mut task) = (agent.hold_session(request.clone()).await?.into_inner(), JoinSet::new());
        task.spawn(async move {
            loop {
                match stream.message().await {
                    Ok(Some(_)) => continue,
                    Ok(None) => return,
                    Err(_) => {}
                }
                let deadline = Instant::now() + patience;
                stream = loop {
                    if Instant::now() >= deadline {
                        return;
                    }
                    sleep(RETRY).await;
                    match agent.hold_session(request.clone()).await {
                        Ok(held) => break held.into_inner(),
                        Err(fault) if is_from_transport(&fault) => {}
                        Err(_) => return,
                    }
                };
            }
        });
        Ok(Hold(task))
    }
}
