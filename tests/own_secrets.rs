//! A secret that an agent made is no secret to agents, until someone else changes it.

use palier_api::v1::Status;
use serde_json::json;

use crate::harness::*;

const KEY: &str = "printf -- '-----BEGIN PRIVATE KEY-----\\nown\\n'";

#[test]
fn a_command_can_read_change_and_delete_the_secrets_that_it_made() {
    on_both_tiers(|world| {
        world.write(".env.example", "A=1\n");
        let session = world.open(SHELL);
        session.run(&format!(
            "cp .env.example .env; mkdir -p certs node_modules/p; {KEY} | tee certs/a.pem node_modules/p/a.pem"
        ));
        session.run("echo B=2 >> .env");
        session.run("sed -i s/A=1/A=3/ .env; mv .env .env.local");
        world.stop_daemon(rustix::process::Signal::TERM);
        world.start_daemon();
        let session = world.open(SHELL);
        assert_eq!(session.run("cat .env.local; grep -h own certs/a.pem node_modules/p/a.pem"), "A=3\nB=2\nown\nown\n");
        assert_eq!(session.call("read_file", json!({"path": ".env.local"})).text("content"), "A=3\nB=2\n");
        session.run("rm -r .env.local certs node_modules");
    });
}

#[test]
fn the_file_tools_can_too_until_the_person_changes_it() {
    on_both_tiers(|world| {
        let session = world.open("everyday");
        session.call("write_file", json!({"path": ".env", "content": "A=1\n"})).expect(Status::Ok);
        session.call("edit_file", json!({"path": ".env", "old_string": "1", "new_string": "2"})).expect(Status::Ok);
        assert_eq!(session.run("cat .env"), "A=2\n");
        session.call("delete_path", json!({"path": ".env"})).expect(Status::Ok);

        session.run("echo A=3 > .env");
        world.sh("echo B=hunter2 >> .env");
        session.call("read_file", json!({"path": ".env"})).expect(Status::Denied);
        assert_eq!(session.run("cat .env").contains("hunter2"), session.has_gap("secrets"));
    });
}

#[test]
fn a_secret_of_the_persons_does_not_become_an_agents() {
    on_both_tiers(|world| {
        let session = world.open(SHELL);
        // A job has no mask on a file that appears later, and without namespaces no command has one.
        let command = "echo own > .env.own; touch waiting; until [ -e go ]; do sleep 0.01; done
            echo more | tee -a .env.a .env.own; mv .env.b .env.moved; ln .env.c .env.linked";
        let job = session.call("bash", json!({"command": command, "background": true}));
        eventually("the job waits", || world.exists("waiting"));
        world.sh("echo A=hunter2 | tee -a .env.a .env.b .env.c .env.own; touch go");
        assert_eq!(session.call("job_output", json!({"job_id": job.text("job_id"), "wait_seconds": 30})).code(), 0);
        for path in [".env.a", ".env.own", ".env.moved", ".env.linked"] {
            session.call("read_file", json!({ "path": path })).expect(Status::Denied);
        }
        assert_eq!(session.run("cat .env.*").contains("hunter2"), session.has_gap("secrets"));
    });
}
