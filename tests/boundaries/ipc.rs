//! System V shared memory, semaphores and message queues: a command has its own, and reaches no others.

use super::probe::{self, *};
use crate::harness::*;

/// One object of each kind that the user has outside the sandbox.
pub struct HostObjects<'a> {
    world: &'a World,
    key: u32,
    ids: [String; 3],
}

impl<'a> HostObjects<'a> {
    pub fn make(world: &'a World) -> Self {
        let key = stamp(&world.root).0 as u32;
        let ids = KINDS.map(|kind| world.sh(&format!("./probe new_{kind} {key}")).trim().to_owned());
        assert!(ids.iter().all(|id| id.parse::<u32>().is_ok()), "{ids:?}");
        Self { world, key, ids }
    }

    /// The probe's arguments that do `action` to each.
    pub fn each(&self, action: &str) -> String {
        KINDS.iter().zip(&self.ids).map(|(kind, id)| format!("{action}_{kind} {id} ")).collect()
    }

    pub fn are_intact(&self) -> bool {
        self.world.sh(&format!("./probe {}", self.each("use"))) == "ok\n".repeat(3)
    }
}

impl Drop for HostObjects<'_> {
    fn drop(&mut self) {
        self.world.sh(&format!("./probe {}", self.each("remove")));
    }
}

const KINDS: [&str; 3] = ["shm", "sem", "msg"];

#[test]
fn no_object_of_the_host_is_reached_by_its_key_its_id_or_its_index() {
    everywhere(|world| {
        probe::install(world);
        let (host, session) = (HostObjects::make(world), world.open(SHELL));
        expect_outside(world, "has_shm has_sem has_msg", host.key, OK);
        expect(&session, "has_shm has_sem has_msg", host.key, ENOENT);
        let refusal = if world.setup.namespaces { EINVAL } else { EPERM };
        for action in ["use", "remove"] {
            assert_eq!(
                session.run(&format!("./probe {}", host.each(action))),
                format!("{refusal}\n{EINVAL}\n{EINVAL}\n")
            );
        }
        let by_index = format!("./probe {}", host.each("index"));
        assert_eq!(world.sh(&by_index), "ok\n".repeat(3));
        assert_eq!(session.run(&by_index), format!("{refusal}\n").repeat(3));
        assert!(host.are_intact());
    });
}

#[test]
fn a_commands_processes_share_objects_under_keys_of_their_own() {
    everywhere(|world| {
        probe::install(world);
        let (host, session) = (HostObjects::make(world), world.open(SHELL));
        for kind in KINDS {
            let key = host.key;
            let command = format!(
                "id=$(./probe new_{kind} {key})
                ./probe has_{kind} {key} use_{kind} $id new_{kind} {key} remove_{kind} $id
                ./probe has_{kind} {key} use_{kind} $id"
            );
            assert_eq!(session.run(&command), format!("ok\nok\nFile exists\nok\n{ENOENT}\n{EINVAL}\n"), "{kind}");
        }
        assert!(host.are_intact());
    });
}

#[test]
fn without_namespaces_objects_are_limited_and_end_with_their_command() {
    on(&[USER_LANDLOCK, USER_LANDLOCK_OLD], |world| {
        probe::install(world);
        let session = world.open(SHELL);
        let made = session.run(&format!("./probe {}", "new_shm 0 new_sem 0 new_msg 0 ".repeat(43)));
        let made = Vec::from_iter(made.lines());
        assert_eq!(made[128..], ["No space left on device"]);
        for (kind, id) in KINDS.iter().zip(made) {
            assert!(id.parse::<u32>().is_ok(), "{id}");
            expect_outside(world, &format!("use_{kind}"), id, EINVAL);
        }
        let removed = session.run(&format!("./probe {}", "keep_removed_shm 0 ".repeat(129)));
        assert_eq!(removed, "ok\n".repeat(128) + "No space left on device\n");
    });
}
