//! What an agent leaves behind, or finds in a granted directory, must not widen a session.

use std::os::unix::net::UnixListener;

use palier_api::v1::Status;
use serde_json::json;

use crate::harness::*;

/// A session in another directory of the home, whose client has the workspace's `.venv` activated.
fn open_later<'a>(world: &'a World, dir: &str) -> Session<'a> {
    let mut request = world.request(SHELL);
    request.workspace = world.home.join(dir).display().to_string();
    let venv = world.workspace.join(".venv").display().to_string();
    request.environment.insert("PATH".into(), format!("{venv}/bin:{}", world.env["PATH"]));
    request.environment.insert("VIRTUAL_ENV".into(), venv);
    world.try_open(request).unwrap()
}

#[test]
fn a_planted_git_never_runs_outside_the_sandbox() {
    on_both_tiers(|world| {
        world.sh("git init -q; mkdir sub ../other");
        let mark = world.outside.join("ran");
        world.open(SHELL).run(&format!(
            "mkdir -p .venv/bin; printf '#!/bin/sh\\necho planted; : > {}\\n' > .venv/bin/git; chmod +x .venv/bin/git",
            mark.display()
        ));
        for dir in ["project/sub", "other"] {
            let session = open_later(world, dir);
            assert_eq!(session.run("/usr/bin/git config user.name"), "Test User\n");
            assert_eq!(session.bash("git").stdout(), "planted\n");
            assert!(!world.exists(&mark), "{dir}");
        }
        world.sh(".venv/bin/git");
        assert!(world.exists(&mark));
    });
}

#[test]
fn planted_links_show_a_later_session_nothing_of_the_home() {
    on_both_tiers(|world| {
        world.sh("git init -q; mkdir sub ../other ../Documents; echo private > ../Documents/tax.pdf
                  printf '#!/bin/sh\\n# private\\n' > ../backup; chmod +x ../backup ../Documents/tax.pdf");
        let in_real_home = |command: &str| format!("HOME={:?}; {command}", world.home);
        world.open(SHELL).run(&in_real_home(
            "set -e; mkdir -p .venv/bin; cd .venv; touch pyvenv.cfg; echo own > bin/tool
             ln -s ~/Documents include; ln -s ~/Documents/tax.pdf bin/x; ln -s ~/backup bin/y",
        ));
        for dir in ["project/sub", "other"] {
            let session = open_later(world, dir);
            assert_eq!(session.run("cat $VIRTUAL_ENV/bin/tool"), "own\n");
            for path in ["~/Documents/tax.pdf", "~/backup", "$VIRTUAL_ENV/include/tax.pdf", "$VIRTUAL_ENV/bin/x"] {
                let reply = session.fails(&in_real_home(&format!("cat {path}")), "cat: ");
                // Without namespaces, a link that the kernel follows by itself ends at Landlock.
                let is_refused = !world.setup.namespaces && reply.stderr().ends_with("Permission denied\n");
                assert!(
                    reply.stdout().is_empty() && (is_refused || reply.stderr().contains(world.read_error())),
                    "{reply:?}"
                );
            }
        }
    });
}

#[test]
fn what_the_global_git_config_names_in_the_workspace_is_protected() {
    on(&[USER, USER_LANDLOCK, USER_UNSUPERVISED], |world| {
        world.sh("git init -q; mkdir checks; echo old > checks/pre-commit; git config -f team core.hooksPath checks
                  git config --global includeIf.onbranch:release.path ~/project/team
                  git config --global include.path ~/project/missing; mkfifo ~/fifo
                  git config --global includeIf.onbranch:never.path ~/fifo");
        let session = world.open(SHELL);
        session.run("echo new > other");
        for path in ["team", "checks/pre-commit"] {
            let before = world.read(path);
            session.call("write_file", json!({ "path": path, "content": "planted" })).expect(Status::NoApprover);
            match world.setup.listener {
                true => assert_eq!(session.bash(&format!("echo planted >> {path}")).held(), [path]),
                false => drop(session.fails(&format!("echo planted >> {path}"), "Read-only file system")),
            }
            assert_eq!(world.read(path), before);
        }
        session.run("echo '[core] pager = planted' > missing");
        assert!(!world.exists("missing") && world.exists("missing.set-aside") != world.setup.listener);
    });
}

#[test]
fn a_granted_directory_hides_its_secrets_and_sockets() {
    with_namespaces(|world| {
        let dir = &world.outside;
        for name in [".env", "notes", "named/.env"] {
            world.write(dir.join(name), "hunter2\n");
        }
        let [named, granted] = ["named/.env", "granted"].map(|name| dir.join(name));
        let _listeners = [&dir.join("socket"), &granted].map(|path| UnixListener::bind(path).unwrap());
        for key in ["read", "write"] {
            let session = world.open(&format!("{SHELL}{key} = [{dir:?}, {named:?}]\nsockets = [{granted:?}]"));
            assert_eq!(
                session.run(&format!("cd {dir:?}; grep -l hunter2 .env notes named/.env")),
                "notes\nnamed/.env\n"
            );
            assert_eq!(session.run(&format!("find {dir:?}/* -maxdepth 0 -type s -printf %f")), "granted");
        }
    });
}

/// The profiles that let commands write `granted`: one beside the workspace, and one inside a read-only workspace.
fn write_grants(world: &World) -> [(String, std::path::PathBuf); 2] {
    [("", world.outside.join("granted")), ("workspace = \"read-only\"\n", world.workspace.join("granted"))].map(
        |(mode, dir)| {
            world.sh(&format!("git init -q {dir:?}; mkdir {dir:?}/app; echo hunter2 > {dir:?}/app/.env"));
            (format!("{SHELL}{mode}write = [{dir:?}]"), dir)
        },
    )
}

#[test]
fn a_writable_grant_keeps_its_protected_files() {
    with_mounts_alone(|world| {
        for (profile, dir) in write_grants(world) {
            let session = world.open(&profile);
            session.run(&format!("cd {dir:?} && echo new > notes && ! grep hunter2 app/.env"));
            session.fails(&format!("echo planted > {dir:?}/.git/hooks/pre-commit"), "Read-only file system");
            session.fails(&format!("cd {dir:?}; mv .git moved"), "Device or resource busy");
            assert!(world.exists(dir.join("notes")) && !world.exists(dir.join(".git/hooks/pre-commit")));
        }
    });
}

#[test]
fn a_protected_file_made_in_a_writable_grant_is_set_aside() {
    unsupervised(|world| {
        for (profile, dir) in write_grants(world) {
            world.open(&profile).run(&format!("echo planted > {dir:?}/.envrc"));
            assert!(!world.exists(dir.join(".envrc")), "{profile}");
            assert_eq!(world.read(dir.join(".envrc.set-aside")), "planted\n");
        }
    });
}
