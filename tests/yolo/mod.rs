//! `yolo` sessions, in containers of a small engine of the tests' own, and where the engine matters, in Podman or
//! Docker.

mod changes;
mod in_place;
mod lifetime;
mod tools;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use palier_api::v1;

use crate::fixtures::{Podman, declare_container};
use crate::harness::*;

const YOLO: &str = "safety = \"yolo\"\n";

/// A world's engine, and the image that its config declares.
struct RealEngine<'a> {
    world: &'a World,
    /// `None` where `tests/docker` has started Docker's engine for these tests.
    podman: Option<Podman>,
    image: String,
}

impl<'a> RealEngine<'a> {
    /// Declares an image that holds a static busybox and nothing else.
    fn busybox(world: &'a World) -> Self {
        world.sh(&format!(
            "cd {:?}; mkdir -p image/bin; cp /bin/busybox image/bin
             for name in $(image/bin/busybox --list); do [ -e image/bin/$name ] || ln -s busybox image/bin/$name; done
             tar --owner=0 --group=0 -C image -cf image.tar .",
            world.root
        ));
        Self::new(world, &world.root.join("image.tar"))
    }

    /// Declares an image of the root file system in `tar`.
    fn new(world: &'a World, tar: &Path) -> Self {
        let podman = std::env::var_os("PALIER_TEST_DOCKER").is_none().then(Podman::new);
        if let Some(podman) = &podman {
            let script = world.write(world.root.join("podman"), podman.script());
            fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
        }
        let engine = Self { world, podman, image: "localhost/yolo".to_owned() };
        engine.run(&["import", tar.to_str().unwrap(), &engine.image]);
        engine.declare("");
        engine
    }

    /// Runs the engine, which must succeed. Returns its output.
    #[track_caller]
    fn run(&self, arguments: &[&str]) -> String {
        match &self.podman {
            Some(podman) => podman.run(arguments),
            None => output(self.world.command("/usr/local/sbin/docker").args(arguments)),
        }
    }

    /// Writes the config, with `more` in the container's table.
    fn declare(&self, more: &str) {
        let engine = if self.podman.is_some() { self.world.root.join("podman") } else { "docker".into() };
        self.world.config(&format!("[containers.default]\nimage = {:?}\nengine = {engine:?}\n{more}\n", self.image));
    }

    /// The file by which a container knows this engine.
    fn marker(&self) -> &str {
        if self.podman.is_some() { "/run/.containerenv" } else { "/.dockerenv" }
    }

    /// The names of all containers, running or not.
    fn containers(&self) -> Vec<String> {
        let mut names = Vec::from_iter(self.run(&["ps", "--all", "--format={{.Names}}"]).lines().map(str::to_owned));
        names.sort();
        names
    }

    #[track_caller]
    fn refusal(&self) -> String {
        self.world.try_open(self.world.request(YOLO)).unwrap_err().message().to_owned()
    }
}

impl Drop for RealEngine<'_> {
    fn drop(&mut self) {
        // The daemon uses the engine until it has stopped.
        self.world.stop_daemon(rustix::process::Signal::TERM);
    }
}

fn subagent<'a>(world: &'a World, parent: &Session<'_>, profile: &str) -> Session<'a> {
    world.try_open(v1::OpenSessionRequest { parent_id: parent.info.id.clone(), ..world.request(profile) }).unwrap()
}

/// What a run of the binary printed. It must exit with `code`.
#[track_caller]
fn printed(world: &World, arguments: &[&str], code: i32) -> String {
    let output = world.palier(arguments);
    assert_eq!(output.status.code(), Some(code), "{output:?}");
    String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned()
}

#[test]
fn only_the_operators_config_declares_a_container() {
    as_user(|world| {
        let refusal = |profile| world.try_open(world.request(profile)).unwrap_err().message().to_owned();
        world.write(".palier/config.toml", "[containers.default]\nimage = \"planted\"\n");
        assert_has(&refusal(YOLO), "[containers.default]\n    image = ");
        assert_has(&refusal("safety = \"yolo\"\n[palier]\ncontainer = \"my box\""), "[containers.\"my box\"]");

        world.config("[containers.default]\nimage = \"some\"\nengine = \"/missing/podman\"\n");
        assert_has(&refusal(YOLO), "/missing/podman is not installed");
        world.write(".palier/agents/planted.toml", YOLO);
        assert_eq!(world.open("planted").info.level(), v1::Level::Destructive);
    });
}
