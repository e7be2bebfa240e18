//! `palier wrap`, mostly with a shell for the agent. `task.py` has the real ones.

mod agents;
mod hosts;
mod secrets;
mod state;
mod steps;

use crate::harness::*;

/// An interactive shell under `palier wrap`, which stands for an agent that does as it is told.
struct Wrapped(Terminal);

impl Wrapped {
    fn start(world: &World, options: &[&str]) -> Self {
        let shell = ["--", "sh", "-c", "stty -echo; echo ready; while read -r line; do eval \"$line\"; done"];
        let terminal = world.terminal(&[&["wrap"], options, &shell].concat());
        terminal.sees("ready");
        Self(terminal)
    }

    /// Runs a line, and gives what it has printed.
    fn run(&self, line: &str) -> String {
        let start = self.0.raw().len();
        self.0.types(&format!("({line}) 2>&1; echo '<end>'\n"));
        eventually("the line has run", || self.0.raw()[start..].contains("<end>"));
        self.0.raw()[start..].split("<end>").next().unwrap().replace('\r', "")
    }

    /// Ends it, and gives what Palier then prints.
    fn exit(mut self) -> String {
        let start = self.0.raw().len();
        self.0.types("exit 7\n");
        assert_eq!(self.0.exit_code(), Some(7));
        eventually("its output has been read", || self.0.is_drained());
        self.0.raw()[start..].replace('\r', "")
    }
}

#[test]
fn a_program_runs_with_its_arguments_and_exit_code_and_cannot_read_the_home() {
    on_both_tiers(|world| {
        let key = world.write(world.home.join(".ssh/id_ed25519"), "the key");
        world.write(world.outside.join("bin/tool"), "#!/bin/sh\nprintf '[%s]' \"$@\"; cat \"$1\" || exit 9\n");
        let tool = world.outside.join("bin/tool").display().to_string();
        world.sh(&format!("chmod +x {tool}"));
        let ran = world.palier(&["wrap", "--", &tool, key.to_str().unwrap(), "it's $HOME", "--agent"]);
        assert_eq!(String::from_utf8_lossy(&ran.stdout), format!("[{}][it's $HOME][--agent]", key.display()));
        assert_has(&String::from_utf8_lossy(&ran.stderr), world.read_error());
        assert_eq!(ran.status.code(), Some(9));
    });
}

#[test]
fn what_cannot_be_wrapped_is_refused_with_the_cause() {
    as_user(|world| {
        world.write(world.dirs.config.join("presets/broken.toml"), "host = [\"a.test\"]\n");
        for (arguments, code, cause) in [
            (&["--", "no-such-program"][..], 125, "no program \"no-such-program\" on PATH"),
            (&["--preset", "none", "--", "true"], 125, "built in: aider, claude"),
            (&["--preset", "broken", "--", "true"], 125, "unknown field `host`"),
            (&["--credential", "UNSET=a.test", "--", "true"], 125, "UNSET is not set"),
            (&["--credential", "HOME=*", "--", "true"], 125, "cannot be \"*\""),
            (&["--state", "/etc/passwd", "--", "true"], 125, "not in your home"),
            (&["--agent", "silent-worker", "--", "true"], 126, "silent-worker cannot run commands"),
        ] {
            let ran = world.palier(&[&["wrap"], arguments].concat());
            assert_has(&String::from_utf8_lossy(&ran.stderr), cause);
            assert_eq!(ran.status.code(), Some(code), "{arguments:?}");
        }
    });
}

#[test]
fn a_program_that_stops_itself_goes_on() {
    on_both_tiers(|world| {
        let ran = world.palier(&["wrap", "--", "sh", "-c", "kill -STOP $$; echo resumed"]);
        assert_eq!(String::from_utf8_lossy(&ran.stdout), "resumed\n");
    });
}
