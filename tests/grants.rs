//! Grants that outlast a prompt's session: "always, in this workspace", and the `--allow` options.

use std::fs;

use palier_api::v1::{self, Status, Verdict};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::fixtures::Files;
use crate::harness::*;

const DESTRUCTIVE: &str = "safety = \"destructive\"\n";

fn bash(command: &str) -> Value {
    json!({ "command": command })
}

fn is_granted(session: &Session<'_>, command: &str) -> bool {
    let status = session.call("bash", bash(command)).status;
    assert!(matches!(status, Status::Ok | Status::NoApprover), "{status:?}");
    status == Status::Ok
}

/// Answers "always" in a session of its own, which is then closed.
fn always(world: &World, profile: &str, arguments: Value) {
    let session = world.open(profile);
    world.approver_for(&session.info.id).decide(&session, "bash", arguments, Verdict::Always);
    session.close();
}

fn listed(world: &World) -> Vec<Value> {
    serde_json::from_slice(&world.palier(&["grants", "--json"]).stdout).unwrap()
}

fn revoke(world: &World, grant: &Value) -> bool {
    world.palier(&["grants", "revoke", grant["id"].as_str().unwrap()]).status.success()
}

#[test]
fn always_holds_in_open_and_later_sessions_until_it_is_revoked() {
    on_both_tiers(|world| {
        let open = world.open("deployer");
        always(world, "deployer", bash("find . -name a"));
        assert!(is_granted(&open, "find . -type f") && !is_granted(&open, "find . -delete"));

        world.stop_daemon(Signal::KILL);
        world.start_daemon();
        let later = world.open("deployer");
        assert!(is_granted(&later, "find ."));
        let [grant] = &listed(world)[..] else { panic!("not one grant") };
        let expected = json!({
            "id": grant["id"], "session_id": "", "agent": "deployer", "scope": "commands that start with `find`",
            "workspace": world.workspace, "always": true,
        });
        assert_eq!(*grant, expected);
        assert_has(&world.sh(&format!("{} grants --session {}", world.binary.display(), later.info.id)), "always");

        assert_eq!([revoke(world, grant), revoke(world, grant)], [true, false]);
        assert!(!is_granted(&later, "find .") && !is_granted(&world.open("deployer"), "find ."));
        let outcomes: Vec<_> = world.log(&[]).into_iter().filter(|event| event["kind"] == "grant").collect();
        assert_eq!(Vec::from_iter(outcomes.iter().map(|event| &event["outcome"])), ["granted", "revoked"]);
    });
}

#[test]
fn always_is_for_one_profile_in_one_workspace() {
    as_user(|world| {
        world.profile("mine", DESTRUCTIVE);
        world.write(".palier/agents/theirs.toml", DESTRUCTIVE);
        for profile in ["mine", "theirs", DESTRUCTIVE] {
            assert!(!is_granted(&world.open(profile), "ls"));
            always(world, profile, bash("ls"));
            assert!(is_granted(&world.open(profile), "ls"));
        }
        let open = |request| world.try_open(request).unwrap();
        let workspace = world.outside.display().to_string();
        assert!(!is_granted(&open(v1::OpenSessionRequest { workspace, ..world.request("mine") }), "ls"));
        let child = |parent: &str, profile| {
            open(v1::OpenSessionRequest { parent_id: world.open(parent).info.id, ..world.request(profile) })
        };
        assert!(is_granted(&child("mine", "deployer"), "ls") && !is_granted(&child("deployer", "mine"), "ls"));

        // The operator's own edit keeps the grants. An agent may have made the other two.
        let edited = format!("{DESTRUCTIVE}description = 'edited'\n");
        world.profile("mine", &edited);
        world.write(".palier/agents/theirs.toml", &edited);
        assert_eq!(
            ["mine", "theirs", &edited].map(|profile| is_granted(&world.open(profile), "ls")),
            [true, false, false]
        );
        world.profile("mine", &format!("{DESTRUCTIVE}tools.bash.denylist = ['ls']"));
        world.open("mine").call("bash", bash("ls")).expect(Status::Denied);
    });
}

#[test]
fn a_saved_path_is_given_to_commands_while_it_is_what_was_granted() {
    on_both_tiers(|world| {
        let dir = world.write(world.outside.join("data/a"), "granted").parent().unwrap().to_owned();
        world.write(world.outside.join("private/a"), "private");
        let read = format!("cat {}/a", dir.display());
        world.profile("mine", SHELL);
        always(world, "mine", json!({"command": read, "access": {"read": dir, "reason": "a test"}}));
        assert_eq!(world.open("mine").run(&read), "granted");
        assert_has(
            &world.sh(&format!("{} why -a mine read {}/a", world.binary.display(), dir.display())),
            "bash: allowed",
        );
        let saved = world.sh(&format!("printf %s {}/grants/*/*", world.dirs.state.display()));
        assert_has(&world.read(&saved), "data");
        world.open("mine").fails(&format!("cat {saved}"), world.read_error());

        world.profile("mine", &format!("{SHELL}remember = false"));
        let (forgetful, mut approver) = (world.open("mine"), world.approver());
        forgetful.fails(&read, world.read_error());
        let _call =
            world.start(&forgetful, "bash", json!({"command": "ls", "access": {"read": dir, "reason": "a test"}}));
        let prompt = approver.prompt();
        assert_eq!(approver.answer(&prompt, Verdict::Always), Err(tonic::Code::InvalidArgument));

        world.profile("mine", SHELL);
        world.sh(&format!("cd {}; rm -r data; ln -s private data", world.outside.display()));
        assert_eq!(world.sh(&read), "private");
        world.open("mine").fails(&read, world.read_error());
    });
}

#[test]
fn a_damaged_store_says_so_and_grants_nothing() {
    as_user(|world| {
        always(world, "deployer", bash("ls"));
        let (grant, store) = (listed(world).remove(0), world.dirs.state.join("grants"));
        let file = world.sh(&format!("printf %s {}/*/*", store.display()));
        let intact = world.read(&file);
        let is_reported = |cause: &str| {
            let (session, output) = (world.open("deployer"), world.palier(&["grants"]));
            assert_has(&session.info.warnings.join("\n"), cause);
            assert_has(&String::from_utf8_lossy(&output.stderr), cause);
            assert_eq!(output.status.code(), Some(1));
            assert!(!is_granted(&session, "ls") && !is_granted(&session, "pwd"));
        };
        for damaged in ["", &intact[..intact.len() / 2], &intact.replace("\"ls\"", "\"pwd\"")] {
            world.write(&file, damaged);
            is_reported("grants nothing: it is damaged");
        }
        assert!(revoke(world, &grant) && world.palier(&["grants"]).status.success());

        fs::remove_dir_all(&store).unwrap();
        world.write(&store, "");
        is_reported("cannot be read");
        let (session, mut approver) = (world.open("deployer"), world.approver());
        let call = world.start(&session, "bash", bash("touch ran"));
        let prompt = approver.prompt();
        approver.answer(&prompt, Verdict::Always).unwrap();
        assert_has(&call.finish().expect(Status::Error).message, "could not be saved");
        assert!(!world.exists("ran"));
    });
}

/// Runs a line with these options, and gives its exit code and all that was printed.
fn run(world: &World, options: &[&str], line: &str) -> (Option<i32>, String) {
    let output = world.palier(&[&["run"], options, &[line]].concat());
    (output.status.code(), String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned())
}

#[test]
fn allow_read_and_allow_write_grant_paths() {
    on_both_tiers(|world| {
        for name in ["one/a", "two/a", "$out/a"] {
            world.write(world.home.join(name), name);
        }
        let line = "cat ../one/a ../two/a; touch ../one/b '../$out/b'";
        assert!(!run(world, &["-a", "everyday"], line).1.contains("one/atwo/a") && !world.exists("../$out/b"));
        let options = ["-a", "everyday", "--allow-read", "../one", "--allow-read=~/two", "--allow-write", "../$out"];
        assert_has(&run(world, &options, line).1, "one/atwo/a");
        assert!(world.exists("../$out/b") && !world.exists("../one/b"));
    });
}

#[test]
fn allow_host_adds_to_the_profiles_hosts() {
    as_user(|world| {
        world.write(world.outside.join("page"), "served");
        let server = Files::serve("127.0.0.1", &world.outside);
        let port = server.address.port();
        let line =
            format!("exec 3<>/dev/tcp/127.0.0.1/{port} && printf 'GET /page HTTP/1.0\\r\\n\\r\\n' >&3 && cat <&3");
        assert_eq!((run(world, &["-a", "everyday"], &line).0, server.connections()), (Some(1), 0));
        let options = ["-a", "everyday", "--allow-host", "a.test", "--allow-host", &format!("localhost:{port}")];
        assert_has(&run(world, &options, &line).1, "served");
        assert_has(&Value::from(world.log(&[])).to_string(), "\"allowed\":[\"connecting to a.test\"");
    });
}

#[test]
fn the_allow_options_are_checked_like_a_profiles_grants() {
    as_user(|world| {
        world.write(world.outside.join("a"), "outside");
        world.sh(&format!("ln -s {} link", world.outside.display()));
        let (outside, state) = (world.outside.to_str().unwrap(), world.dirs.state.to_str().unwrap());
        let (parent, line) = (world.open(SHELL), format!("cat {outside}/a"));
        for (options, code, says) in [
            (&["--allow-write", state][..], 126, "--allow-write: access to"),
            (&["--allow-read", "/proc"], 126, "leads to processes"),
            (&["--allow-host", "https://a.test/x"], 125, "--allow-host: \"https://a.test/x\" is not a host"),
            (&["--allow-read", "absent"], 1, "is not granted: it does not exist"),
            (&["--allow-read", "link"], 1, "a link that an agent could have made"),
            (&["--allow-read", outside, "--parent", &parent.info.id], 1, "only the grants that its parent has"),
            (&["--allow-read", outside, "--session", &parent.info.id], 2, "cannot be used with"),
        ] {
            let (exit, printed) = run(world, &[&["-a", "everyday"], options].concat(), &line);
            assert_has(&printed, says);
            assert_eq!(exit, Some(code), "{printed}");
        }

        // They are the operator's word even where the profile is not.
        world.write(".palier/agents/theirs.toml", "safety = 'safe'");
        let read =
            world.palier(&["call", "-a", "theirs", "--allow-read", outside, "read_file", &format!("path={outside}/a")]);
        assert_has(&String::from_utf8_lossy(&read.stdout), "outside");
    });
}
