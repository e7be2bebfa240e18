//! The allocator of a long-lived process.

/// Gives the heap's free pages back to the kernel. Left alone, glibc keeps all that lie below the last one in use.
pub fn give_back() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and touches no block that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}
