//! A wrapped agent's own settings and login. It works on copies, so nothing that it writes there runs outside.

use std::path::PathBuf;

use memchr::memmem;

use crate::File;
use crate::survey::{Survey, read_regular};

/// What a wrapped agent gets of the user's own state.
#[derive(Clone, Copy, Debug, Default)]
pub struct AgentState<'a> {
    /// Each file or directory, with its place in the commands' home.
    pub entries: &'a [(PathBuf, PathBuf)],
    /// Texts that no copy may hold, each with what stands in for it.
    pub replacements: &'a [(String, String)],
}

pub(crate) fn add(survey: &mut Survey<'_>) {
    let AgentState { entries, replacements } = survey.input.agent_state;
    for (source, name) in entries {
        let is_own = |real: &PathBuf| survey.input.never_expose.iter().any(|dir| real.starts_with(dir));
        let why = match survey.resolve(source) {
            None if !source.exists() => {
                survey.plan.withdrawn.push(name.clone());
                continue;
            }
            None => "an agent could have written there",
            Some(real) if is_own(&real) => "it is Palier's own",
            Some(real) if real.is_dir() => match survey.expose(source) {
                Some(real) => {
                    survey.plan.state_links.push((name.into(), real.into()));
                    continue;
                }
                None => "it holds too much. Name the files in it that are needed",
            },
            Some(real) => match read_regular(&real) {
                Some(bytes) => {
                    survey.plan.seeds.push(File::data(name, replacements.iter().fold(bytes, replace)));
                    continue;
                }
                None => "it cannot be read, or is over 4 MiB",
            },
        };
        survey.plan.warnings.push(format!("the program does not get {source:?}: {why}"));
    }
}

fn replace(bytes: Vec<u8>, (old, new): &(String, String)) -> Vec<u8> {
    let (mut replaced, mut done) = (Vec::with_capacity(bytes.len()), 0);
    for at in memmem::find_iter(&bytes, old) {
        replaced.extend([&bytes[done..at], new.as_bytes()].concat());
        done = at + old.len();
    }
    [&replaced, &bytes[done..]].concat()
}
