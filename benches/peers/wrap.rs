//! `palier wrap`, in a workspace that the daemon knows.

use std::io::Read;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::Result;
use crate::race::{Runner, program, race};
use crate::rig::Rig;

pub fn measure(rig: &Rig) -> Result {
    const READ: &str = "find . -name '*.[ch]' -exec cat {} + > /dev/null";
    let workspace = rig.workspace(1000)?;
    for tier in ["namespaces", "landlock"] {
        std::fs::write(rig.dirs.config_file(), format!("tier = {tier:?}"))?;
        let mut wrapped = rig.command(&rig.binary, &workspace);
        wrapped.args(["wrap", "--", "bash", "-c", "echo"]);
        let runners = vec![first_byte(tier, wrapped), first_byte("unconfined", rig.bash("echo", &workspace))];
        race("until a wrapped `bash` prints", 10, 5, runners)?;
        for (work, script) in [("`bash -c true`", "true"), ("`cat` of 1,000 files", READ)] {
            let mut wrapped = rig.command(&rig.binary, &workspace);
            wrapped.args(["wrap", "--", "bash", "-c", script]);
            let runners = vec![program(tier, wrapped), program("unconfined", rig.bash(script, &workspace))];
            race(&format!("{work}, wrapped"), 10, 5, runners)?;
        }
    }
    Ok(())
}

/// Times a program until its first byte of output, and then lets it end.
fn first_byte(name: &str, mut command: Command) -> Runner<'_> {
    let run = move || {
        let start = Instant::now();
        let mut child = command.stdout(Stdio::piped()).stderr(Stdio::null()).spawn()?;
        child.stdout.as_mut().ok_or("no output")?.read_exact(&mut [0])?;
        let time = start.elapsed();
        if child.wait()?.success() { Ok(time) } else { Err("it failed".into()) }
    };
    (name, Box::new(run))
}
