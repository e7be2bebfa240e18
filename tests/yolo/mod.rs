//! `yolo` sessions, in containers of a small engine of the tests' own, and where the engine matters, in Podman.

mod changes;
mod in_place;
mod lifetime;
mod tools;

use std::fs;
use std::os::unix::fs::PermissionsExt;

use palier_api::v1;

use crate::fixtures::{Podman, declare_container};
use crate::harness::*;

const YOLO: &str = "safety = \"yolo\"\n";

/// A world's engine, and the image that its config declares.
struct PodmanImage<'a> {
    world: &'a World,
    podman: Podman,
    image: String,
}

impl<'a> PodmanImage<'a> {
    /// Declares an image that holds a static busybox and nothing else.
    fn busybox(world: &'a World) -> Self {
        let podman = Podman::new();
        world.sh(&format!(
            "cd {:?}; mkdir -p image/bin; cp /bin/busybox image/bin
             for name in $(image/bin/busybox --list); do [ -e image/bin/$name ] || ln -s busybox image/bin/$name; done
             tar --owner=0 --group=0 -C image -cf image.tar .",
            world.root
        ));
        let image = podman.import("busybox", &world.root.join("image.tar"));
        Self::new(world, podman, image)
    }

    fn new(world: &'a World, podman: Podman, image: String) -> Self {
        let script = world.write(world.root.join("podman"), podman.script());
        fs::set_permissions(script, fs::Permissions::from_mode(0o755)).unwrap();
        let engine = Self { world, podman, image };
        engine.declare("");
        engine
    }

    /// Writes the config, with `more` in the container's table.
    fn declare(&self, more: &str) {
        let (image, engine) = (&self.image, self.world.root.join("podman"));
        self.world.config(&format!("[containers.default]\nimage = {image:?}\nengine = {engine:?}\n{more}\n"));
    }

    /// The names of all containers, running or not.
    fn containers(&self) -> Vec<String> {
        let mut names =
            Vec::from_iter(self.podman.run(&["ps", "--all", "--format={{.Names}}"]).lines().map(str::to_owned));
        names.sort();
        names
    }

    #[track_caller]
    fn refusal(&self) -> String {
        self.world.try_open(self.world.request(YOLO)).unwrap_err().message().to_owned()
    }
}

impl Drop for PodmanImage<'_> {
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
