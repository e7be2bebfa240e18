//! Confining the workers that a daemon needs even where there is no Landlock.

use palier_sandbox::{Abi, Filter, Role, Rules, confine};

/// With no `abi`, the daemon serves only `yolo` in its own container, where commands are not confined either. A worker
/// then gets its seccomp filter alone, if the container allows one.
pub fn confine_if_possible(abi: Option<Abi>, rules: &Rules, role: Role) -> palier_sandbox::Result<()> {
    let filter = Filter::new(abi.unwrap_or(Abi::OLDEST), role)?;
    if abi.is_some() { confine(rules, &filter) } else { filter.enforce().or(Ok(())) }
}
