//! This build beside another, which `BASELINE` names. Both are timed in the same turns, so a few percent show.

use palier_api::v1::{self, tool_call::Tool};

use crate::Result;
use crate::files::{editor, opener, read_page, reader_through_mcp};
use crate::race::{Runner, race, timed};
use crate::rig::{Rig, SAFE, SHELL};

/// Makes one way of doing a job, for a daemon.
type Way = for<'a> fn(&'a str, &'a Rig) -> Result<Runner<'a>>;

/// Each job, with its turns and the calls in a turn.
const JOBS: [(&str, usize, usize, Way); 10] = [
    ("`read_file`", 100, 100, |name, rig| calling(name, rig, SAFE, 100, read_page())),
    ("the same, 50,000 files", 100, 100, |name, rig| calling(name, rig, SAFE, 50_000, read_page())),
    ("the same through MCP", 100, 50, |name, rig| reader_through_mcp(name, rig, &rig.workspace(100)?)),
    ("`edit_file`", 40, 25, |name, rig| editor(name, rig, &rig.workspace(100)?, &"0".repeat(4096), 1_000_000)),
    ("open a session and read", 40, 10, |name, rig| Ok(opener(name, rig, rig.workspace(100)?))),
    ("`grep`, 50,000 files", 20, 1, |name, rig| {
        let grep = v1::GrepArgs { pattern: r"\w+_suspend_noirq\(".to_owned(), ..Default::default() };
        calling(name, rig, SAFE, 50_000, Tool::Grep(grep))
    }),
    ("`bash` running `true`", 40, 50, |name, rig| calling(name, rig, SHELL, 100, bash("true"))),
    ("the same, Landlock only", 40, 50, |name, rig| {
        let session = rig.open_bare(SHELL, &rig.workspace(100)?, rig.env.clone())?;
        Ok(timed(name, move || rig.run(&session, "true")))
    }),
    ("changing one file", 40, 10, |name, rig| calling(name, rig, SHELL, 100, bash("echo $RANDOM > changed.txt"))),
    ("`git status`", 40, 10, |name, rig| calling(name, rig, SHELL, 100, bash("git status"))),
];

pub fn compare(rig: &Rig) -> Result {
    let Some(binary) = std::env::var_os("BASELINE") else { return Ok(()) };
    let other = Rig::with_binary(binary.into())?;
    JOBS.into_iter().try_for_each(|(work, turns, block, way)| {
        race(work, turns, block, vec![way("Palier", rig)?, way("the baseline", &other)?])
    })
}

fn bash(command: &str) -> Tool {
    Tool::Bash(v1::BashArgs { command: command.to_owned(), ..Default::default() })
}

fn calling<'a>(name: &'a str, rig: &'a Rig, profile: &str, files: usize, tool: Tool) -> Result<Runner<'a>> {
    let session = rig.open(profile, &rig.workspace(files)?)?;
    Ok(timed(name, move || rig.call(&session, tool.clone()).map(drop)))
}
