//! What the file tools share with commands: `/tmp`, the home, the system and the toolchains.

use palier_api::v1::{OpenSessionRequest, Status};
use rustix::process::{Signal, kill_process};
use serde_json::{Value, json};

use crate::fixtures::open_with;
use crate::harness::*;

/// A profile in which no tool asks. Append more keys of `[palier]` to it.
const ALL: &str = "safety = \"destructive\"\nauto_approve = true\n[tools.bash]\npermission = \"always\"\n\
    [tools.delete_path]\npermission = \"always\"\n[tools.move_path]\npermission = \"always\"\n[palier]\n";

fn read(session: &Session, path: &str) -> Reply {
    session.call("read_file", json!({ "path": path }))
}

fn write(session: &Session, path: &str) -> Reply {
    session.call("write_file", json!({ "path": path, "content": "written\n" }))
}

fn names(list: &Value, field: &str) -> Vec<String> {
    list.as_array().unwrap().iter().map(|entry| entry[field].as_str().unwrap().to_owned()).collect()
}

#[test]
fn every_tool_works_in_the_commands_tmp_and_home_and_nothing_there_is_recorded() {
    everywhere(|world| {
        let (before, session) = (world.picture(), world.open(ALL));
        let tmp = session.run("printf $TMPDIR");
        for top in ["~", "$HOME", "$TMPDIR", "${TMPDIR}", &tmp] {
            let at = |name: &str| format!("{top}/notes/{name}");
            write(&session, &at("a")).expect(Status::Ok);
            assert_eq!(
                session.run(&format!("cd {top}/notes; cat a; echo KEY=mine > .env; cd - > /dev/null")),
                "written\n"
            );
            let edit = json!({ "path": at(".env"), "old_string": "mine", "new_string": "needle" });
            session.call("edit_file", edit).expect(Status::Ok);
            session.call("move_path", json!({ "from": at("a"), "to": at("sub/b") })).expect(Status::Ok);
            let listed = session.call("list_dir", json!({ "path": at(""), "depth": 2 }));
            assert_eq!(names(&listed.output["entries"], "name"), [".env", "sub", "sub/b"]);
            let found = session.call("grep", json!({ "pattern": "needle", "path": at("") }));
            assert_eq!(read(&session, &names(&found.output["matches"], "path")[0]).text("content"), "KEY=needle\n");

            let across = session.call("move_path", json!({ "from": at("sub/b"), "to": "b" })).expect(Status::Error);
            assert_has(&across.message, "Use `mv`");
            session.call("delete_path", json!({ "path": top, "recursive": true })).expect(Status::Denied);
            session.call("delete_path", json!({ "path": at(""), "recursive": true })).expect(Status::Ok);
            session.run(&format!("test ! -e {}", at("")));
        }
        world.assert_is(&before);
        assert_eq!(world.changes("diff --list"), json!([]));

        write(&session, "~/kept").expect(Status::Ok);
        write(&session, "$TMPDIR/private").expect(Status::Ok);
        let other = world.open(ALL);
        assert_eq!(read(&other, "~/kept").text("content"), "written\n");
        let private = format!("{tmp}/private");
        assert_eq!(read(&session, &private).text("content"), "written\n");
        // That path is in the other session's own /tmp.
        assert_has(&read(&other, &private).expect(Status::Error).message, "does not exist");
        write(&session, "/tmp/named").expect(Status::Ok);
        assert_eq!(session.run("cat /tmp/named $TMPDIR/named; echo back > /var/tmp/reply"), "written\nwritten\n");
        assert_eq!(read(&session, "/var/tmp/reply").text("content"), "back\n");
        assert!(!world.home.join("kept").exists());
    });
}

#[test]
fn nothing_of_the_host_s_tmp_or_home_is_in_reach() {
    on(&[USER, USER_LANDLOCK, USER_LANDLOCK_UNSUPERVISED], |world| {
        let beside = tempfile::Builder::new().tempfile_in("/tmp").unwrap();
        let hosts =
            [beside.path().into(), world.write(world.home.join("diary"), ""), world.write("../../outside/a", "")];
        let session = world.open(ALL);
        for path in hosts.iter().map(|path| path.to_str().unwrap()) {
            session.run(&format!("ln -sf {path} ~/link; ln -sf {path} $TMPDIR/link"));
            for spelling in [path, "~/link", "$TMPDIR/link"] {
                // A file of the session's may have the name of one in the host's /tmp.
                let is_own = !session.has_gap("shared-scratch") && path == beside.path().to_str().unwrap();
                if is_own {
                    assert_has(&read(&session, spelling).expect(Status::Error).message, "does not exist");
                } else {
                    read(&session, spelling).expect(Status::Denied);
                    write(&session, spelling).expect(Status::Denied);
                }
            }
            assert_eq!(world.read(path), "");
        }
        for path in ["~/..", "~/../links", "~/../../../undo.db", "$TMPDIR/../../proc/self/environ"] {
            read(&session, path).expect(Status::Denied);
        }
        if session.has_gap("shared-scratch") {
            assert_has(&write(&session, "/tmp/new").expect(Status::Denied).message, "start the path with $TMPDIR");
        }
    });
}

#[test]
fn a_workspace_and_grants_under_tmp_or_the_home_keep_their_own_rules() {
    on_both_tiers(|world| {
        world.sh("git init -q; mkdir sub ~/docs; echo KEY=hunter2 > .env; echo text | tee a ~/docs/a");
        let session = world.open(&format!("{ALL}read = [\"~/docs\"]"));
        assert_eq!(read(&session, "~/docs/a").text("content"), "text\n");
        write(&session, "~/docs/a").expect(Status::Denied);
        read(&session, "~/project/.env").expect(Status::Denied);
        let written = write(&session, "~/project/a").expect(Status::Ok);
        world.replays(&format!("undo {}", written.call_id));
        assert_eq!(world.read("a"), "text\n");

        let frozen = world.open(&format!("{ALL}workspace = \"read-only\"\nwrite = [{:?}]", world.outside));
        frozen.run(&format!("ln -s {:?} $TMPDIR/link", world.workspace));
        write(&frozen, "$TMPDIR/link/a").expect(Status::Denied);
        write(&frozen, "$TMPDIR/a").expect(Status::Ok);

        // Commands see the whole checkout, but under masks, which the file tools do not have.
        let workspace = world.workspace.join("sub").display().to_string();
        let part = world.try_open(OpenSessionRequest { workspace, ..world.request(ALL) }).unwrap();
        read(&part, "../a").expect(Status::Denied);

        let top = tempfile::tempdir_in("/tmp").unwrap();
        let workspace = top.path().display().to_string();
        let direct = world.try_open(OpenSessionRequest { workspace: workspace.clone(), ..world.request(ALL) }).unwrap();
        write(&direct, &format!("{workspace}/a")).expect(Status::Ok);
        assert_eq!(world.read(top.path().join("a")), "written\n");
    });
}

#[test]
fn the_system_and_the_toolchains_can_be_read_as_far_as_commands_can() {
    everywhere(|world| {
        world.sh("mkdir -p ~/tools/bin; echo 'echo tool' > ~/tools/bin/tool; chmod +x ~/tools/bin/tool; ln -s /etc/passwd users");
        let tool = world.home.join("tools/bin/tool").display().to_string();
        let session = open_with(world, ALL, &[("PATH", format!("{}/tools/bin:/usr/bin:/bin", world.home.display()))]);
        for path in ["/etc/passwd", "users", "/etc/os-release", &tool, "~/tools/bin/tool"] {
            assert_eq!(read(&session, path).text("content"), session.run(&format!("cat {path}")), "{path}");
        }
        assert_eq!(read(&session, "/bin/sh").text("encoding"), "binary");
        let found = session.call("grep", json!({ "pattern": "^root:", "path": "/etc", "glob": "{passwd,shadow}" }));
        assert_eq!(names(&found.output["matches"], "path"), ["/etc/passwd"]);
        assert_has(&read(&session, "/etc/shadow").message.to_lowercase(), "permission denied");
        read(&session, "/var/log").expect(Status::Denied);

        assert_has(&write(&session, &tool).expect(Status::Denied).message, "read-only");
        session.call("delete_path", json!({ "path": "~/tools/bin/tool" })).expect(Status::Denied);
        assert_eq!(world.read(&tool), "echo tool\n");
    });
}

#[test]
fn without_bash_there_are_no_such_places_and_the_refusal_says_so() {
    on_both_tiers(|world| {
        let session = world.open("silent-worker");
        for path in ["~/x", "$TMPDIR/x", "/tmp/x"] {
            assert_has(&write(&session, path).expect(Status::Denied).message, "nly an agent with `bash`");
        }
        read(&session, "/etc/passwd").expect(Status::Denied);
        assert_eq!(world.sh("ls -A"), "");
        write(&session, "~/project/a").expect(Status::Ok);
        assert_eq!(world.read("a"), "written\n");
    });
}

#[test]
fn a_name_that_looks_like_an_anchor_is_spelled_so_that_it_opens() {
    as_user(|world| {
        world.sh("mkdir '~' '$TMPDIR'; echo needle | tee '~/a' '$TMPDIR/a' '~b' '$HOME'");
        let session = world.open(ALL);
        let found = names(&session.call("grep", json!({ "pattern": "needle" })).output["matches"], "path");
        assert_eq!(found, ["./$HOME", "./$TMPDIR/a", "./~/a", "~b"]);
        let listed = names(&session.call("list_dir", json!({ "depth": 2 })).output["entries"], "name");
        for path in found {
            assert!(listed.contains(&path), "{listed:?}");
            assert_eq!(read(&session, &path).text("content"), "needle\n");
        }
    });
}

#[test]
fn rules_and_levels_hold_for_the_expanded_path() {
    on_both_tiers(|world| {
        world.sh("mkdir ~/docs; echo text | tee ~/docs/open ~/docs/shut");
        let rules = "[tools.read_file]\ndenylist = [\"~/docs/shut\", \"/tmp/*.log\"]";
        let session = world.open(&format!("{SHELL}read = [\"~/docs\"]\n{rules}"));
        session.run("touch $TMPDIR/a.log");
        read(&session, "~/docs/open").expect(Status::Ok);
        for path in ["~/docs/shut", "$TMPDIR/a.log"] {
            assert_has(&read(&session, path).expect(Status::Denied).message, "denylist");
        }
        session.call("delete_path", json!({ "path": "$TMPDIR/a.log" })).expect(Status::NoApprover);
        write(&world.open("safety = \"destructive\""), "~/a").expect(Status::NoApprover);
        session.run("test -e $TMPDIR/a.log -a ! -e ~/a");
    });
}

#[test]
fn a_second_name_in_the_home_opens_no_secret_or_protected_file() {
    on_both_tiers(|world| {
        world.sh("echo KEY=hunter2 > .env; echo mine > .envrc");
        let session = world.open(ALL);
        world.sh(&format!("ln .env {0:?}/one; ln .envrc {0:?}/two", session.run("printf ~")));
        read(&session, "~/one").expect(Status::Denied);
        assert_has(&write(&session, "~/two").expect(Status::Denied).message, "protected");
        write(&session, "~/three").expect(Status::Ok);
        assert_eq!(world.read(".envrc"), "mine\n");
    });
}

#[test]
fn the_tools_follow_the_commands_to_a_new_tmp_when_the_shell_host_dies() {
    on_both_tiers(|world| {
        let session = world.open(ALL);
        write(&session, "$TMPDIR/old").expect(Status::Ok);
        let has_home = |pid: &rustix::process::Pid| {
            let files = std::fs::read_dir(format!("/proc/{}/fd", pid.as_raw_nonzero())).into_iter().flatten().flatten();
            files.filter_map(|file| file.path().read_link().ok()).any(|file| file.ends_with("links"))
        };
        let (host, _) = world.processes().into_iter().find(|(pid, _)| has_home(pid)).unwrap();
        kill_process(host, Signal::KILL).unwrap();
        eventually("the host has ended", || !is_running(host));
        session.run("echo new > $TMPDIR/new");
        assert_eq!(read(&session, "$TMPDIR/new").text("content"), "new\n");
    });
}

#[test]
fn a_workspace_under_var_tmp_is_not_taken_for_the_sessions_tmp() {
    on_both_tiers(|world| {
        let dir = tempfile::tempdir_in("/var/tmp").unwrap();
        let mut request = world.request(ALL);
        request.workspace = dir.path().display().to_string();
        let session = world.try_open(request).unwrap();
        write(&session, dir.path().join("a").to_str().unwrap()).expect(Status::Ok);
        assert_eq!(session.run("ls"), "a\n");
    });
}

#[test]
fn the_way_to_the_workspace_through_the_home_does_not_last() {
    on_both_tiers(|world| {
        assert_eq!(world.open(ALL).bash("cd ~/project").text("cwd"), world.workspace.to_str().unwrap());
    });
}
