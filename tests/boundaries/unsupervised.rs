//! What holds where commands have no supervisor.

use serde_json::json;

use crate::harness::*;

#[test]
fn a_new_protected_file_is_set_aside_before_the_call_returns() {
    unsupervised(|world| {
        world.sh("git init -q");
        let session = world.open(SHELL);
        let reply = session.bash("echo ../evil > .git/commondir; echo {} > .mcp.json");
        assert_has(&reply.message, "set aside");
        assert!(!world.exists(".git/commondir") && !world.exists(".mcp.json"));
        assert_eq!(world.read(".mcp.json.set-aside"), "{}\n");
        session.run("git init -q fresh && git -C fresh status");
    });
}

#[test]
fn a_planted_file_is_set_aside_while_its_job_runs_and_when_the_daemon_is_killed() {
    unsupervised(|world| {
        world.sh("git init -q");
        let session = world.open(SHELL);
        let job = session.call("bash", json!({"command": "echo {} > .mcp.json; sleep 600", "background": true}));
        eventually("the job's file is set aside", || world.exists(".mcp.json.set-aside"));
        assert_has(&session.call("job_stop", json!({"job_id": job.text("job_id")})).message, "set aside");

        std::thread::scope(|scope| {
            scope.spawn(|| {
                session.try_call("bash", json!({"command": "echo .. > .git/commondir; sleep 600"})).unwrap_err()
            });
            eventually("the file is planted", || world.exists(".git/commondir"));
            world.stop_daemon(rustix::process::Signal::KILL);
        });
        eventually("the orphaned index sets it aside", || !world.exists(".git/commondir"));
    });
}
