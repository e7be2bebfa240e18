//! One worker and one inotify instance for each workspace.

use std::fs;

use palier_api::v1::{Status, Verdict};
use rustix::process::Pid;
use serde_json::json;

use crate::harness::*;

fn workers(world: &World) -> Vec<Pid> {
    world.processes().into_iter().filter(|(_, name)| name == "palier-tree").map(|(pid, _)| pid).collect()
}

/// How many inotify instances the daemon's descendants hold.
fn inotify_instances(world: &World) -> usize {
    let dirs = world.processes().into_iter().map(|(pid, _)| format!("/proc/{}/fd", pid.as_raw_nonzero()));
    let descriptors = dirs.flat_map(fs::read_dir).flatten().flatten();
    descriptors.filter(|fd| fs::read_link(fd.path()).is_ok_and(|to| to.as_os_str() == "anon_inode:inotify")).count()
}

#[test]
fn sessions_with_different_secrets_share_one_worker_and_one_inotify_instance() {
    on(&[USER, USER_UNSUPERVISED], |world| {
        let open = |secret: &str| world.open(&format!("{SHELL}secrets = [{secret:?}]\nprotected = [\"{secret}.sh\"]"));
        let (red, blue) = (open("red"), open("blue"));
        for round in ["one", "two"] {
            for name in ["red", "blue"] {
                world.write(format!("{round}/{name}"), "hunter2\n");
            }
            // Whichever session looks first takes the events out of the queue that both share.
            assert_eq!(red.bash(&format!("grep -rl hunter2 {round}")).stdout(), format!("{round}/blue\n"));
            assert_eq!(blue.bash(&format!("grep -rl hunter2 {round}")).stdout(), format!("{round}/red\n"));
        }
        assert_eq!(red.bash("echo text > notes").changes(), ["created notes"]);
        assert_eq!(workers(world).len(), 1);
        eventually("there is one inotify instance", || inotify_instances(world) == 1);
    });
}

#[test]
fn a_profiles_grants_need_no_second_worker() {
    as_user(|world| {
        let [read, write] = ["read", "write"].map(|name| world.outside.join(name));
        for file in [read.join(".env"), read.join("notes"), write.join(".env")] {
            world.write(file, "hunter2\n");
        }
        let granted = world.open(&format!("{SHELL}read = [{read:?}]\nwrite = [{write:?}]"));
        let found = granted.bash(&format!("grep -rl hunter2 {read:?} {write:?}"));
        assert_eq!(found.stdout(), format!("{}/notes\n", read.display()));
        assert_eq!(world.open(SHELL).bash("touch a").changes(), ["created a"]);
        assert_eq!(workers(world).len(), 1);
    });
}

#[test]
fn a_grant_for_one_command_is_not_given_to_the_shared_worker() {
    as_user(|world| {
        for name in [".env", "notes"] {
            world.write(world.outside.join(name), "hunter2\n");
        }
        let (session, mut approver) = (world.open(SHELL), world.approver());
        session.run("touch a");
        let [shared] = workers(world)[..] else { panic!("not one worker") };

        let command = format!("cd {:?} && grep -l hunter2 .env notes; cd -", world.outside);
        let arguments = json!({ "command": command, "access": { "write": world.outside, "reason": "a test" } });
        let (_, reply) = approver.decide(&session, "bash", arguments, Verdict::Once);
        assert!(reply.expect(Status::Ok).stdout().starts_with("notes\n"));
        assert_eq!(session.bash("touch b").changes(), ["created b"]);
        // A process cannot gain a grant, so the one that is still there has none.
        assert!(workers(world).len() == 2 && workers(world).contains(&shared));
    });
}

#[test]
fn in_a_large_tree_a_write_knows_of_a_secret_and_a_protected_file_made_just_before() {
    as_user(|world| {
        world.sh("mkdir -p $(seq 200); echo text | tee plain key script");
        for profile in [SHELL, "safety = \"neutral\"\nauto_approve = true"] {
            let session = world.open(profile);
            let write = |path: &str| session.call("write_file", json!({ "path": path, "content": "new\n" }));
            for _ in 0..2 {
                write("plain").expect(Status::Ok);
            }
            world.sh("ln -s ../key 150/.env; ln -s ../script 160/.envrc");
            write("key").stopped_by("secret");
            write("script");
            assert_eq!(world.sh("cat key script; rm 150/.env 160/.envrc"), "text\ntext\n");
            write("key").expect(Status::Ok);
            world.write("key", "text\n");
        }
    });
}
