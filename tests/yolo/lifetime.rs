//! When containers are made and removed.

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use super::*;

#[test]
#[ignore = "make e2e"]
fn a_container_goes_when_its_session_expires_or_the_daemon_stops() {
    as_user(|world| {
        let engine = RealEngine::busybox(world);
        // The binary is replaced under the running daemon, as an upgrade does.
        let kept = world.root.join("kept");
        fs::hard_link(&world.binary, &kept).or_else(|_| fs::copy(&world.binary, &kept).map(drop)).unwrap();
        fs::remove_file(&world.binary).unwrap();
        fs::write(&world.binary, "not a program").unwrap();
        let lasting = world.open(YOLO);
        fs::rename(&kept, &world.binary).unwrap();

        let brief =
            world.try_open(v1::OpenSessionRequest { idle_timeout_seconds: Some(3), ..world.request(YOLO) }).unwrap();
        brief.run("touch brief");
        eventually("it expires", || engine.containers() == [format!("palier-{}", lasting.info.id)]);
        let job = "trap 'touch last; exit' TERM; touch /ready; sleep 600 & wait";
        lasting.call("bash", json!({ "command": job, "background": true }));
        lasting.run("until [ -e /ready ]; do sleep 0.01; done");
        world.stop_daemon(Signal::TERM);
        assert_eq!(engine.containers(), [""; 0]);

        world.start_daemon();
        assert_eq!(listed(&world.changes(&format!("diff {}", brief.info.id))), ["created brief"]);
        assert_eq!(listed(&world.changes(&format!("diff {}", lasting.info.id))), ["created last"]);
        engine.declare("engine_args = [\"--pull=never\"]");
        world.config(&world.read(world.dirs.config_file()).replace(&engine.image, "localhost/no-such-image"));
        assert_has(&engine.refusal(), "no-such-image");
    });
}

#[test]
#[ignore = "make e2e"]
fn the_next_start_removes_a_dead_daemons_containers_and_no_others() {
    as_user(|world| {
        let engine = RealEngine::busybox(world);
        // A second daemon, with the same store.
        let elsewhere = world.outside.join("run");
        fs::create_dir(&elsewhere).unwrap();
        let palier = |arguments: &[&str]| {
            let mut command = world.command(&world.binary);
            command.env("XDG_RUNTIME_DIR", &elsewhere).args(arguments);
            command
        };
        let mut second = palier(&["serve"]).stderr(std::process::Stdio::null()).spawn().unwrap();
        eventually("it listens", || elsewhere.join("palier/operator@palier.sock").exists());
        let theirs = palier(&["sessions", "open", "--agent", "ci-pipeline"]).output().unwrap().stdout;
        let theirs = format!("palier-{}", String::from_utf8(theirs).unwrap().trim());

        let session = world.open(YOLO);
        session.run("echo work > done");
        // A container init ends with its daemon, unless it cannot run.
        let name = format!("palier-{}", session.info.id);
        engine.run(&["kill", "--signal=STOP", &name]);
        world.stop_daemon(Signal::KILL);
        let before = engine.containers();
        world.start_daemon();
        eventually("the orphan is removed", || !engine.containers().contains(&name));
        let after = engine.containers();
        kill_process(Pid::from_child(&second), Signal::TERM).unwrap();
        second.wait().unwrap();

        assert_eq!((before.len(), after), (2, vec![theirs]));
        world.replays(&format!("apply {}", session.info.id));
        assert_eq!(world.read("done"), "work\n");
    });
}
