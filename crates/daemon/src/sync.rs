//! Sharing data between calls.

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks a mutex. Every critical section here leaves its data whole, so one call's panic need not stop the others.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
