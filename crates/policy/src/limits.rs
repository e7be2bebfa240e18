//! Limits on a command's resources.

/// What a command may use. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    /// Memory, in bytes.
    pub max_memory: Option<u64>,
    /// Processes and threads.
    pub max_processes: Option<u64>,
    /// Processor time, in seconds.
    pub max_cpu_seconds: Option<u64>,
    /// Temporary space, in bytes.
    pub max_tmp: Option<u64>,
}

impl Limits {
    pub(crate) fn combine(self, other: Self, pick: fn(Option<u64>, Option<u64>) -> Option<u64>) -> Self {
        Self {
            max_memory: pick(self.max_memory, other.max_memory),
            max_processes: pick(self.max_processes, other.max_processes),
            max_cpu_seconds: pick(self.max_cpu_seconds, other.max_cpu_seconds),
            max_tmp: pick(self.max_tmp, other.max_tmp),
        }
    }
}

/// The lower of two limits, where `None` is no limit.
pub(crate) fn lowest<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).min()
}
