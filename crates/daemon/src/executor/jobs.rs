//! A session's background jobs.

use std::sync::{Arc, Mutex};

use palier_api::v1::{self, ErrorCode, interact_request::Kind as Action};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use super::request::CommandSpec;
use crate::command::Command;
use crate::limits;
use crate::outcome::{Outcome, Stopped};
use crate::sync::lock;

/// A place among the jobs that may run. A call takes it before its first wait, so that parallel calls cannot all find
/// room, and its job keeps it until it ends.
pub type JobSlot = OwnedSemaphorePermit;

/// A command that runs on after its call.
pub struct Job {
    /// What never changes of it.
    pub description: v1::Job,
    pub spec: CommandSpec,
    pub command: Command,
    /// Present if it has a terminal.
    pub keyboard: Option<tokio::sync::Mutex<Keyboard>>,
}

/// The way to type into a job.
pub struct Keyboard {
    pub keys: mpsc::Sender<Action>,
    /// Whether the job needed a person's yes.
    pub was_asked: bool,
    /// What has been typed since the last line ended.
    pub line: String,
}

impl Job {
    pub fn describe(&self) -> v1::Job {
        let (running, exit_code) = (!self.command.done.is_cancelled(), self.command.ending().map(|ending| ending.code));
        v1::Job { running, exit_code, ..self.description.clone() }
    }
}

pub struct Jobs {
    slots: Arc<Semaphore>,
    /// Oldest first.
    known: Mutex<Vec<Arc<Job>>>,
}

impl Default for Jobs {
    fn default() -> Self {
        Self { slots: Arc::new(Semaphore::new(limits::JOBS)), known: Mutex::default() }
    }
}

impl Jobs {
    pub fn reserve(&self) -> Outcome<JobSlot> {
        Arc::clone(&self.slots).try_acquire_owned().map_err(|_| {
            Stopped::error(
                ErrorCode::LimitReached,
                format!("{} jobs are running, which is the limit. End one with job_stop.", limits::JOBS),
            )
        })
    }

    /// Adds a job that has a slot. If the list is full, the oldest job that has ended is forgotten.
    pub fn add(&self, job: Arc<Job>) {
        let mut known = lock(&self.known);
        if known.len() >= limits::JOBS
            && let Some(oldest_ended) = known.iter().position(|job| job.command.done.is_cancelled())
        {
            known.remove(oldest_ended);
        }
        known.push(job);
    }

    pub fn find(&self, job_id: &str) -> Outcome<Arc<Job>> {
        let job = lock(&self.known).iter().find(|job| job.description.id == job_id).cloned();
        job.ok_or_else(|| {
            Stopped::error(ErrorCode::NotFound, "`job_id` names no job of this session. A job ends with its session.")
        })
    }

    pub fn describe(&self) -> Vec<v1::Job> {
        lock(&self.known).iter().map(|job| job.describe()).collect()
    }

    pub fn any_running(&self) -> bool {
        lock(&self.known).iter().any(|job| !job.command.done.is_cancelled())
    }
}
