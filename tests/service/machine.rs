//! A container that has booted systemd, with the package installed.

use std::process::Output;

use super::{assert_failed, succeeded};
use crate::fixtures::Podman;
use crate::harness::eventually;

const NAME: &str = "machine";

/// The kernel gives a sandbox a new /proc only if a whole one is in sight. It is mounted out of the way, so that
/// /proc/sys stays read-only and systemd cannot apply its settings to the kernel under the tests.
const BOOT: &str = "mount -t proc proc /proc/driver && exec /sbin/init";

pub struct Machine<'a>(&'a Podman);

impl<'a> Machine<'a> {
    pub fn boot(podman: &'a Podman, image: &str, package: &std::path::Path) -> Self {
        let options = "--detach --network=none --systemd=always --cap-add=SYS_ADMIN \
                       --security-opt=seccomp=unconfined --security-opt=apparmor=unconfined";
        let volume = format!("--volume={}:/palier.deb:ro", package.display());
        let rest = ["--name", NAME, &volume, image, "sh", "-c", BOOT];
        podman.run(&Vec::from_iter(["run"].into_iter().chain(options.split_whitespace()).chain(rest)));
        let machine = Self(podman);
        machine.root().until("systemctl is-active multi-user.target");
        machine.root().run("dpkg --install /palier.deb");
        machine
    }

    pub fn root(&self) -> User<'_> {
        User { podman: self.0, name: "root", prelude: String::new() }
    }

    /// Adds a user, who has a project, and a profile `shell` whose commands need no approval.
    pub fn add_user(&self, name: &'static str) -> User<'_> {
        self.root().run(&format!("useradd --create-home {name}"));
        let user = User { podman: self.0, name, prelude: "mkdir -p ~/project; cd ~/project\n".to_owned() };
        let profile = "safety = \"destructive\"\n[tools.bash]\npermission = \"always\"";
        user.run(&format!("mkdir -p ~/.config/palier/agents; echo '{profile}' > ~/.config/palier/agents/shell.toml"));
        user
    }

    /// Starts a user's manager, and gives them the variable that a login would.
    pub fn log_in<'m>(&self, user: User<'m>) -> User<'m> {
        self.root().run(&format!("loginctl enable-linger {}", user.name));
        let user = user.with("export XDG_RUNTIME_DIR=/run/user/$UID");
        user.until("systemctl --user is-active default.target");
        user
    }
}

impl Drop for Machine<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!(
                "{}",
                super::said(&self.root().attempt("journalctl --no-pager | grep -v session= | tail -30 | cut -c -200"))
            );
        }
    }
}

/// Runs scripts in the container.
#[derive(Clone)]
pub struct User<'a> {
    podman: &'a Podman,
    name: &'static str,
    prelude: String,
}

impl User<'_> {
    /// The same user, with a line more at the start of each script.
    pub fn with(&self, line: &str) -> Self {
        Self { prelude: format!("{}{line}\n", self.prelude), ..self.clone() }
    }

    fn attempt(&self, script: &str) -> Output {
        let script = format!("{}{script}", self.prelude);
        let bash = ["timeout", "120", "bash", "-euo", "pipefail", "-c", &script];
        self.podman.command().args(["exec", "--user", self.name, NAME]).args(bash).output().unwrap()
    }

    /// Runs a script that must succeed. Returns all that it printed, trimmed.
    #[track_caller]
    pub fn run(&self, script: &str) -> String {
        succeeded(self.attempt(script)).trim().to_owned()
    }

    #[track_caller]
    pub fn fails(&self, script: &str, error: &str) {
        assert_failed(self.attempt(script), error);
    }

    #[track_caller]
    pub fn until(&self, script: &str) {
        eventually(script, || self.attempt(script).status.success());
    }
}
