//! `palier wrap`, in a workspace that the daemon knows.

use crate::Result;
use crate::race::{program, race};
use crate::rig::Rig;

pub fn measure(rig: &Rig) -> Result {
    const READ: &str = "find . -name '*.[ch]' -exec cat {} + > /dev/null";
    let workspace = rig.workspace(1000)?;
    for tier in ["namespaces", "landlock"] {
        std::fs::write(rig.dirs.config_file(), format!("tier = {tier:?}"))?;
        for (work, script) in [("`bash -c true`", "true"), ("`cat` of 1,000 files", READ)] {
            let mut wrapped = rig.command(&rig.binary, &workspace);
            wrapped.args(["wrap", "--", "bash", "-c", script]);
            let runners = vec![program(tier, wrapped), program("unconfined", rig.bash(script, &workspace))];
            race(&format!("{work}, wrapped"), 10, 5, runners)?;
        }
    }
    Ok(())
}
