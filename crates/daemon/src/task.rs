//! Starting tasks, and keeping slow work off the daemon's one thread.
//!
//! Tokio compiles a few hundred functions for each type of task. The tasks that start here share one type, so it
//! does that once for them all.

use std::any::Any;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use tokio::task::{JoinError, JoinHandle};

type Output = Box<dyn Any + Send>;

/// A task's result. The task goes on if this is dropped.
pub struct Task<T>(JoinHandle<Output>, PhantomData<fn() -> T>);

impl<T> Task<T> {
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }
}

impl<T: 'static> Future for Task<T> {
    type Output = Result<T, JoinError>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let typed = |output: Output| *output.downcast().unwrap_or_else(|_| unreachable!("the task gives a `T`"));
        Pin::new(&mut self.0).poll(context).map_ok(typed)
    }
}

pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> Task<T> {
    // Boxed first, or the block below would have room for a large future twice.
    let work = Box::pin(work);
    let work: Pin<Box<dyn Future<Output = Output> + Send>> = Box::pin(async { Box::new(work.await) as Output });
    Task(tokio::spawn(work), PhantomData)
}

/// Starts `work`, which may wait for a disk or compute for long, on another thread.
pub fn spawn_blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Task<T> {
    let work: Box<dyn FnOnce() -> Output + Send> = Box::new(|| Box::new(work()));
    Task(tokio::task::spawn_blocking(work), PhantomData)
}

/// The same, and waits for it. Its panic is the caller's.
pub async fn unblock<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match spawn_blocking(work).await.map_err(JoinError::try_into_panic) {
        Ok(done) => done,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop the caller too.
        Err(Err(_)) => std::future::pending().await,
    }
}
