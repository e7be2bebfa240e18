//! Progress notifications, which keep a client from timing out a call that waits or runs long.

use std::convert::Infallible;
use std::time::Duration;

use rmcp::RoleServer;
use rmcp::model::ProgressNotificationParam;
use rmcp::service::RequestContext;
use tokio::sync::watch;
use tokio::time::{Instant, timeout_at};

use crate::call::Stage;

const INTERVAL: Duration = Duration::from_secs(5);

/// Reports each wait as it begins, and whatever goes on at intervals, if the request asked for that.
pub async fn report(mut stage: watch::Receiver<Stage>, context: &RequestContext<RoleServer>) -> Infallible {
    if let Some(token) = context.meta.get_progress_token() {
        // Progress must rise with each notification, and a call has no one measure, so it is their count.
        let (mut count, mut due) = (0u32, Instant::now() + INTERVAL);
        loop {
            let is_due = match timeout_at(due, stage.changed()).await {
                Ok(Ok(())) => false,
                Ok(Err(_)) => break,
                Err(_) => true,
            };
            let message = match &*stage.borrow_and_update() {
                Stage::Running if is_due => "Running".to_owned(),
                Stage::Running => continue,
                Stage::Done(_) => break,
                Stage::Waiting(_) => "Waiting for the user's answer (`palier approve` shows the request)".to_owned(),
                Stage::Storing(at) => format!("Storing the first checkpoint: {} of {} files", at.done, at.total),
            };
            (count, due) = (count + 1, Instant::now() + INTERVAL);
            let progress = ProgressNotificationParam::new(token.clone(), count.into()).with_message(message);
            if context.peer.notify_progress(progress).await.is_err() {
                break;
            }
        }
    }
    std::future::pending().await
}
