//! Running commands, one at a time, and leaving nothing of each behind. A container's monitor shares parts of this.

mod cgroup;
mod decoys;
mod listeners;
mod protocol;
mod running;
mod serve;
mod shell;
mod usage;
mod variables;

pub use self::listeners::{Listener, listeners};
pub use self::protocol::{Assignment, Ending, ExceededLimit, Order, Reached, Waiting};
pub use self::running::{Bounds, Running, adopt_children, resize};
pub use self::serve::serve;
pub use self::shell::{Streams, missing_cwd, noted_cwd};
pub use self::usage::{confined_descendants, descendants, is_descendant};
pub use self::variables::{VariableChanges, Variables, can_set};
