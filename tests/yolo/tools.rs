//! What an agent can do inside, and what it finds of the host.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use palier_api::v1::Status;
use serde_json::{Value, json};

use super::*;
use crate::executors;

#[test]
#[ignore = "make e2e"]
fn every_tool_works_in_an_image_that_has_only_busybox() {
    on(&[USER, ROOT], |world| {
        let _engine = RealEngine::busybox(world);
        // The second has the keys with which an engine's client detaches.
        world.write("notes.txt", "teh end\n");
        world.write("bytes", [0x10, 0x11, 0, 0xff].repeat(1 << 19));
        let session = world.open(&format!("{YOLO}[tools.bash]\npermission = \"ask\"\ndenylist = [\"id\"]"));
        assert_eq!(session.info.enforcement.as_ref().unwrap().tier(), v1::Tier::Container);
        assert_eq!(session.run("id -u; pwd"), format!("0\n{}\n", world.workspace.display()));
        assert_eq!(session.run("md5sum bytes; stat -c %Y notes.txt"), world.sh("md5sum bytes; stat -c %Y notes.txt"));
        executors::file_tools(&session);
        file_tools_reach_the_whole_container(&session);
        executors::commands(&session);
        assert_eq!(session.run("ps -o comm | grep -c sleep || true"), "0\n");
        executors::jobs(&session);
        executors::terminal(world, &session);
        crate::tools::shell::terminals(&session);
        assert_eq!(world.sh("ls -A; cat notes.txt"), "bytes\nnotes.txt\nteh end\n");
    });
}

#[test]
fn nothing_in_a_container_is_guarded_and_nothing_is_previewed() {
    as_user(|world| {
        declare_container(world);
        let session = world.open(YOLO);
        session.run(&format!("test -e /run/.containerenv -a ! -e {:?}", world.outside));
        file_tools_reach_the_whole_container(&session);
        let access = json!({ "read": "/", "reason": "to look" });
        for (name, value) in [("preview", json!(true)), ("apply", json!("c0")), ("access", access)] {
            let refused = session.call("bash", json!({ "command": "touch /ran", name: value }));
            assert_has(&refused.expect(Status::Error).message, "no `preview`");
        }
        session.run("test ! -e /ran");
    });
}

fn file_tools_reach_the_whole_container(session: &Session<'_>) {
    let call = |tool, arguments: Value| session.call(tool, arguments).expect(Status::Ok);
    for path in ["/etc/palier-test/.env", ".git/hooks/pre-commit", ".mcp.json"] {
        call("write_file", json!({ "path": path, "content": "needle\n" }));
        assert_has(call("read_file", json!({ "path": path })).text("content"), "needle");
    }
    call("move_path", json!({ "from": "/etc/palier-test", "to": "/etc/moved" }));
    assert_has(&call("grep", json!({ "pattern": "needle", "path": "/etc/moved/.env" })).output.to_string(), "needle");
    assert_has(&call("list_dir", json!({ "path": "/" })).output.to_string(), "bin");
    call("delete_path", json!({ "path": "/etc/moved", "recursive": true }));
    assert_eq!(session.run("cat .mcp.json; test ! -e /etc/moved"), "needle\n");
}

#[test]
#[ignore = "make e2e"]
fn as_root_a_package_is_installed_and_usr_is_wrecked_and_the_next_session_is_fresh() {
    // Debian has files of several owners, and the test user has no subordinate ids for them.
    on(&[ROOT], |world| {
        let engine = RealEngine::new(world, &tools().join("debian.tar"));
        world.sh(r"mkdir -p p/DEBIAN p/usr/bin; printf '#!/bin/sh\necho greetings\n' > p/usr/bin/palier-greet
            printf 'Package: greet\nVersion: 1\nArchitecture: all\nMaintainer: none\nDescription: greets\n' > p/DEBIAN/control
            chmod -R 755 p; dpkg-deb --root-owner-group --build p greet.deb; rm -r p");
        let (before, marker) = (world.picture(), world.write(world.outside.join("host-only"), ""));

        let session = world.open("ci-pipeline");
        assert_has(&session.run("apt-get install --yes ./greet.deb && palier-greet && echo $0"), "greetings\nbash\n");
        let is_inside =
            format!("[ -e {} -a -x /.palier/palier -a -x /usr/bin/palier-greet -a ! -e {marker:?} ]", engine.marker());
        assert_eq!(
            session.bash(&format!("{is_inside} && echo kept > result && rm -rf /usr")).changes(),
            ["created result"]
        );
        assert_has(
            &session.call("bash", json!({ "command": "true" })).expect(Status::Error).message,
            "neither bash nor sh",
        );
        assert_has(session.call("read_file", json!({ "path": "result" })).text("content"), "kept");
        session.close();

        assert_eq!(engine.containers(), [""; 0]);
        world.assert_is(&before);
        assert!(!world.exists("/usr/bin/palier-greet") && world.exists("/usr/bin/env"));
        assert_eq!(listed(&world.changes(&format!("diff {}", session.info.id))), ["created result"]);
        world.open("ci-pipeline").run("test -x /usr/bin/env -a ! -e /usr/bin/palier-greet -a ! -e result");
    });
}

#[test]
#[ignore = "make e2e"]
fn nothing_of_the_host_is_inside_but_the_copy() {
    as_user(|world| {
        let engine = RealEngine::busybox(world);
        for path in [
            ".env",
            "prod.db",
            "node_modules/a/.env",
            "node_modules/a/index.js",
            "__pycache__/a.pyc",
            ".venv/pyvenv.cfg",
        ] {
            world.write(path, "text");
        }
        let env = [("TOKEN", "hidden".to_owned()), ("GIVEN", "shown".to_owned())];
        let profile = format!("{YOLO}[palier]\nsecrets = [\"*.db\"]\nenv = [\"GIVEN\"]");
        let session = crate::fixtures::open_with(world, &profile, &env);
        assert_eq!(
            session.run("find . -type f | sort; echo $TOKEN$GIVEN"),
            "./.venv/pyvenv.cfg\n./node_modules/a/index.js\nshown\n"
        );
        assert_has(&session.info.warnings.join("\n"), "prod.db");
        assert_eq!(session.run(&format!("ls -A {:?}; ls /sys/class/net", world.home)), "project\nlo\n");
        session.fails("touch /.palier/palier", "Read-only");
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        session.fails(&format!("nc 127.0.0.1 {}", listener.local_addr().unwrap().port()), "refused");

        let shared = world.outside.display();
        world.write(world.outside.join("deep/data"), "shared");
        engine.declare(&format!("engine_args = [\"-v\", \"{shared}:/shared:ro\"]"));
        assert_eq!(world.open(YOLO).run("cat /shared/deep/data"), "shared");
        let running = engine.containers();
        let _socket = UnixListener::bind(world.outside.join("deep/s")).unwrap();
        assert_has(&engine.refusal(), "/shared/deep/s\" in it is a socket");
        engine.declare(&format!("engine_args = [\"--volume={shared}/deep/s:/s\"]"));
        assert_has(&engine.refusal(), "it is a socket");
        assert_eq!(engine.containers(), running);
    });
}

/// Rootless Podman's network needs `/dev/net/tun`, which some hosts keep for root. So root gives the test a mount
/// namespace with one that all may open.
fn as_user_with_tun(test: impl Fn(&World) + Sync) {
    let run = || {
        if is_root() {
            nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNS).unwrap();
            let script = "mount --make-rprivate /; mount -t tmpfs net /dev/net; mknod -m 666 /dev/net/tun c 10 200";
            assert!(std::process::Command::new("sh").args(["-ec", script]).status().unwrap().success());
        }
        as_user(&test);
    };
    std::thread::scope(|scope| drop(scope.spawn(run)));
}

#[test]
#[ignore = "make e2e"]
fn a_declared_network_and_limits_take_effect() {
    as_user_with_tun(|world| {
        let engine = RealEngine::busybox(world);
        engine.declare("network = true\nlimits = { max_processes = 8, max_cpu_seconds = 1, max_tmp = \"4M\" }");
        let session = world.open(&format!("{YOLO}[palier]\nmax_processes = 1000"));
        assert_ne!(session.run("ls /sys/class/net"), "lo\n");
        assert_has(&session.bash("for n in $(seq 20); do sleep 600 & done; wait").message, "limit of 8 processes");
        assert_has(&session.bash("while :; do :; done").message, "1 s of CPU time");
        session.fails("dd if=/dev/zero of=/tmp/large bs=1M count=8", "No space left");
    });
}

#[test]
#[ignore = "make e2e"]
fn subagents_work_in_their_parents_container() {
    as_user(|world| {
        let engine = RealEngine::busybox(world);
        let parent = world.open(YOLO);
        parent.run("echo parent > first; echo system > /note");
        let (equal, writer) = (subagent(world, &parent, YOLO), subagent(world, &parent, "safety = \"neutral\""));
        assert_eq!(equal.run("cat first /note"), "parent\nsystem\n");
        equal.close();
        assert!(writer.has_gap("subagent-level"));
        writer.call("write_file", json!({ "path": "second", "content": "child" })).expect(Status::Ok);
        writer.call("read_file", json!({ "path": "/note" })).expect(Status::Denied);
        writer.call("bash", json!({ "command": "true" })).expect(Status::Denied);
        assert_eq!((parent.run("cat second").as_str(), engine.containers().len()), ("child", 1));
        parent.close();
        assert!(engine.containers().is_empty() && !world.exists("second"));
        assert_eq!(listed(&world.changes("diff")), ["created first", "created second"]);
    });
}

#[test]
#[ignore = "make e2e"]
fn doctor_and_why_know_the_container() {
    as_user(|world| {
        let _engine = RealEngine::busybox(world);
        let report: Value = serde_json::from_str(&printed(world, &["doctor", "--json"], 0)).unwrap();
        let allowed = &report["levels"]["yolo"]["allowed"];
        assert!(
            report["tier"] == "namespaces" && allowed["write_outside"] == true && allowed["connect"] == false,
            "{report:#}"
        );
        world.write(".env", "A=b");
        let why = |action, target| printed(world, &["why", "--agent", "ci-pipeline", action, target], 0);
        assert_has(&why("read", ".env"), "is not copied into the container");
        assert_has(&why("write", "/usr/bin/tool"), "the container's own");
        assert_has(&why("connect", "example.test"), "set network = true");
    });
}
