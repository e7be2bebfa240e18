//! The allocator of a long-lived process.

/// Gives the heap's free pages back to the kernel. Left alone, glibc keeps all that lie below the last one in use.
pub fn give_back() {
    #[cfg(target_env = "gnu")]
    // SAFETY: it takes the allocator's own locks, and touches no block that is in use.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Has large blocks go back to the kernel as soon as they are freed. Left alone, glibc takes each that is freed for the
/// size to keep from then on, up to 32 MiB, and keeps twice that.
pub fn release_large_blocks() {
    #[cfg(target_env = "gnu")]
    for (setting, bytes) in [(libc::M_MMAP_THRESHOLD, 4 << 20), (libc::M_TRIM_THRESHOLD, 4 << 20)] {
        // SAFETY: it sets a number under the allocator's own lock, which only later allocations and frees go by.
        unsafe { libc::mallopt(setting, bytes) };
    }
}
