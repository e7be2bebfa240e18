//! A session's background jobs.

use std::sync::{Arc, Mutex};

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::command::Command;
use crate::limits;
use crate::outcome::{Outcome, Stopped};
use crate::sync::lock;

/// A place among the jobs that may run. A call takes it before its first wait, so that parallel calls cannot all find
/// room, and its job keeps it until it ends.
pub type JobSlot = OwnedSemaphorePermit;

pub struct Jobs {
    slots: Arc<Semaphore>,
    /// Oldest first, each with its id.
    known: Mutex<Vec<(String, Arc<Command>)>>,
}

impl Default for Jobs {
    fn default() -> Self {
        Self { slots: Arc::new(Semaphore::new(limits::JOBS)), known: Mutex::default() }
    }
}

impl Jobs {
    pub fn reserve(&self) -> Outcome<JobSlot> {
        Arc::clone(&self.slots).try_acquire_owned().map_err(|_| {
            Stopped::error(format!("{} jobs are running, which is the limit. End one with job_stop.", limits::JOBS))
        })
    }

    /// Adds a job that has a slot. If the list is full, the oldest job that has ended is forgotten.
    pub fn add(&self, id: String, job: Arc<Command>) {
        let mut known = lock(&self.known);
        if known.len() >= limits::JOBS
            && let Some(oldest_ended) = known.iter().position(|(_, job)| job.done.is_cancelled())
        {
            known.remove(oldest_ended);
        }
        known.push((id, job));
    }

    pub fn find(&self, job_id: &str) -> Outcome<Arc<Command>> {
        let job = lock(&self.known).iter().find(|(id, _)| id == job_id).map(|(_, job)| Arc::clone(job));
        job.ok_or_else(|| Stopped::error("`job_id` names no job of this session. A job ends with its session."))
    }

    pub fn any_running(&self) -> bool {
        lock(&self.known).iter().any(|(_, job)| !job.done.is_cancelled())
    }
}
