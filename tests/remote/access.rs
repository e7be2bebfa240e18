//! A remote client is less than the operator.

use palier_api::v1::open_session_request::Profile;
use palier_api::v1::{self, Status, Verdict};
use rustix::process::Signal;
use serde_json::json;
use tonic::Code;

use super::{Fleet, assert_fault};
use crate::harness::{SHELL, as_user, assert_has, eventually, on_both_tiers};

#[test]
fn by_default_nothing_listens_on_tcp() {
    as_user(|world| {
        let tcp_sockets = || {
            let pid = world.daemon_pid().as_raw_nonzero();
            let table = ["tcp", "tcp6"]
                .map(|it| std::fs::read_to_string(format!("/proc/net/{it}")).unwrap_or_default())
                .concat();
            let inodes = Vec::from_iter(table.lines().filter_map(|line| line.split_whitespace().nth(9)));
            let links = std::fs::read_dir(format!("/proc/{pid}/fd"))
                .unwrap()
                .flatten()
                .filter_map(|fd| fd.path().read_link().ok());
            links
                .filter(|link| inodes.iter().any(|inode| link.as_os_str() == format!("socket:[{inode}]").as_str()))
                .count()
        };
        assert_eq!(tcp_sockets(), 0);
        Fleet::start(world, "");
        assert_eq!(tcp_sockets(), 2);
    });
}

#[test]
fn a_remote_client_works_under_the_daemons_profile_and_is_named_in_the_log() {
    on_both_tiers(|world| {
        let fleet = Fleet::start(world, "");
        let labels = [("team".to_owned(), "search".to_owned())].into();
        let session =
            fleet.try_open(&fleet.agent("ci"), v1::OpenSessionRequest { labels, ..fleet.request("shell") }).unwrap();
        session.run("echo made > note");
        assert_eq!(world.read(fleet.work.join("project/note")), "made\n");
        session.fails(&format!("cat {:?}", fleet.file("daemon.key")), world.read_error());
        let opened = &world.log(&["--outcome", "opened"])[0]["detail"];
        assert_eq!((&opened["client"], &opened["labels"]), (&json!("ci"), &json!({ "team": "search" })));
    });
}

#[test]
fn neither_its_toml_nor_its_environment_nor_its_options_grant() {
    as_user(|world| {
        let (fleet, secret) = (Fleet::start(world, ""), world.write(world.outside.join("secret"), "hidden"));
        let (client, read) = (fleet.agent("ci"), json!({ "path": secret }));
        let toml = format!("{SHELL}read = [{:?}]\n", world.outside);
        let session = fleet.open(&client, &toml);
        world.try_open(fleet.request(&toml)).unwrap().call("read_file", read.clone()).expect(Status::Ok);
        session.call("read_file", read.clone()).stopped_by("outside_workspace");
        session.call("bash", json!({ "command": "touch ran" })).expect(Status::NoApprover);

        world.profile("notes", "safety = \"safe\"\n[palier]\nread = [\"$NOTES\"]\n");
        let environment = [("NOTES".to_owned(), world.outside.display().to_string())].into();
        let request = v1::OpenSessionRequest { environment, ..fleet.request("notes") };
        world.try_open(request.clone()).unwrap().call("read_file", read.clone()).expect(Status::Ok);
        let session = fleet.try_open(&client, request).unwrap();
        session.call("read_file", read).stopped_by("outside_workspace");
        assert_has(&session.info.warnings.concat(), "environment is not used");

        let (outside, plain) = (vec![world.outside.display().to_string()], || fleet.request("shell"));
        let path = Profile::ProfilePath(world.dirs.config.join("agents/shell.toml").display().to_string());
        for request in [
            v1::OpenSessionRequest { allow_read: outside.clone(), ..plain() },
            v1::OpenSessionRequest { allow_write: outside, ..plain() },
            v1::OpenSessionRequest { allow_hosts: vec!["example.com".into()], ..plain() },
            v1::OpenSessionRequest { wrap: Some(v1::Wrap { name: "x".into(), ..Default::default() }), ..plain() },
            v1::OpenSessionRequest { profile: Some(path), ..plain() },
        ] {
            assert_fault(fleet.try_open(&client, request), Code::PermissionDenied, "a remote client cannot");
        }
        assert_eq!(world.log(&["--outcome", "denied", "-n", "1"])[0]["detail"]["client"], "ci");
    });
}

#[test]
fn its_own_profile_cannot_learn_the_daemons_variables() {
    as_user(|world| {
        let fleet = Fleet::prepare(world, "");
        world.start_daemon_with(&[("TOKEN", "hunter2")]);
        let toml = "safety = \"safe\"\n[tools.read_file]\ndenylist = [\"/$TOKEN/[$HOME-F]\"]\n";
        world.write(fleet.work.join("project/.palier/agents/planted.toml"), toml);
        assert_fault(world.try_open(fleet.request(toml)), Code::FailedPrecondition, "hunter2");
        for profile in [toml, "planted"] {
            let outcome = format!("{:?}", fleet.try_open(&fleet.agent("ci"), fleet.request(profile)));
            assert!(outcome.contains("TOKEN") && !outcome.contains("hunter2"), "{outcome}");
        }
    });
}

#[test]
fn the_operator_can_limit_the_profiles() {
    as_user(|world| {
        let fleet = Fleet::start(world, "profiles = [\"security-auditor\"]");
        let client = fleet.agent("ci");
        let parent_id = fleet.open(&client, "security-auditor").info.id;
        for profile in ["shell", "safety = \"safe\""] {
            assert_fault(
                fleet.try_open(&client, fleet.request(profile)),
                Code::PermissionDenied,
                "one of: security-auditor",
            );
        }
        let child = fleet.try_open(&client, v1::OpenSessionRequest { parent_id, ..fleet.request("shell") }).unwrap();
        assert_eq!(child.info.level(), v1::Level::Safe);
    });
}

#[test]
fn its_workspace_lies_beneath_the_listed_directories() {
    as_user(|world| {
        let fleet = Fleet::start(world, "");
        let client = fleet.agent("ci");
        std::os::unix::fs::symlink(&world.outside, fleet.work.join("link")).unwrap();
        let open = |path: std::path::PathBuf| {
            fleet.try_open(
                &client,
                v1::OpenSessionRequest { workspace: path.display().to_string(), ..fleet.request("shell") },
            )
        };
        // The answer is the same whether or not the path exists.
        let outside =
            ["link", "link/missing", "../outside", "../missing", "../work-other"].map(|name| fleet.work.join(name));
        for path in outside.into_iter().chain([world.workspace.clone(), world.root.join("missing"), "work".into()]) {
            assert_fault(open(path), Code::PermissionDenied, "name a directory beneath");
        }
        assert_eq!(world.outside.read_dir().unwrap().count(), 0);
        assert_fault(open(fleet.work.join("a/b")), Code::InvalidArgument, "No such file");
        open(fleet.work.join("a")).unwrap().run("mkdir b");
        open(fleet.work.join("a/b")).unwrap();

        world.sh(&format!("cd {:?}; git init -q a; git init -q --bare b.git; ln -s a/.git/hooks hooks", fleet.work));
        for name in ["a/.git/hooks", "hooks", "b.git/hooks", ".git"] {
            assert_fault(open(fleet.work.join(name)), Code::PermissionDenied, "can hold protected files");
        }
        assert_fault(fleet.try_open(&client, fleet.request("missing")), Code::NotFound, "no profile");
        assert!(!world.exists(fleet.work.join(".git")) && !world.exists(fleet.work.join("project")));
    });
}

#[test]
fn an_empty_workspace_ends_with_its_session_even_after_a_crash() {
    on_both_tiers(|world| {
        let fleet = Fleet::start(world, "");
        let request =
            v1::OpenSessionRequest { workspace: String::new(), empty_workspace: true, ..fleet.request("shell") };
        let client = fleet.agent("ci");
        let [first, second] = [(); 2].map(|()| fleet.try_open(&client, request.clone()).unwrap());
        assert_eq!(first.run("ls -A; mkdir -p locked/in; echo one > locked/in/file; chmod 500 locked/in"), "");
        second.fails(&format!("cat {}/locked/in/file", first.info.workspace), world.read_error());
        let named = v1::OpenSessionRequest { workspace: first.info.workspace.clone(), ..fleet.request("shell") };
        assert_fault(fleet.try_open(&fleet.agent("other"), named), Code::PermissionDenied, "cannot work in");
        let child = v1::OpenSessionRequest { parent_id: first.info.id.clone(), empty_workspace: false, ..request };
        let child = fleet.try_open(&client, child).unwrap();
        assert_has(child.call("read_file", json!({ "path": "locked/in/file" })).text("content"), "one");
        child.close();
        assert!(world.palier(&["diff", &first.info.id]).status.success());

        first.close();
        eventually("the workspace is gone", || !world.exists(&first.info.workspace));
        assert!(!world.palier(&["diff", &first.info.id]).status.success());
        second.run("touch left");
        world.stop_daemon(Signal::KILL);
        assert!(world.exists(&second.info.workspace));
        world.start_daemon();
        eventually("what the crash left is gone", || !world.exists(&second.info.workspace));
    });
}

#[test]
fn it_reaches_only_its_own_sessions() {
    as_user(|world| {
        let fleet = Fleet::start(world, "");
        let (remote, local) = (fleet.open(&fleet.agent("ci"), "shell"), world.open("shell"));
        let attempts = |client: &palier_api::client::Client, id: &str| {
            let (mut agent, session_id) = (client.agent.clone(), || id.to_owned());
            let child =
                v1::OpenSessionRequest { parent_id: session_id(), workspace: String::new(), ..fleet.request("shell") };
            let cancel = v1::CancelCallRequest { session_id: session_id(), request_id: "r".into() };
            let outcomes = world.block_on(async {
                [
                    client.clone().invoke(id, super::bash("true")).await.map(drop),
                    agent.stat(v1::StatRequest { session_id: session_id(), path: ".".into() }).await.map(drop),
                    agent.download(v1::DownloadRequest { session_id: session_id(), path: "x".into() }).await.map(drop),
                    agent.list_reports(v1::ListReportsRequest { session_id: session_id() }).await.map(drop),
                    agent.cancel_call(cancel).await.map(drop),
                    agent.open_session(child).await.map(drop),
                    agent.hold_session(v1::HoldSessionRequest { session_id: session_id() }).await.map(drop),
                    agent.describe_session(v1::DescribeSessionRequest { session_id: session_id() }).await.map(drop),
                    agent.list_tools(v1::ListToolsRequest { session_id: session_id() }).await.map(drop),
                    agent.list_jobs(v1::ListJobsRequest { session_id: session_id() }).await.map(drop),
                ]
            });
            outcomes.map(|outcome| outcome.map_or_else(|fault| fault.code(), |()| Code::Ok))
        };
        assert_eq!(attempts(&fleet.agent("ci"), &remote.info.id), [Code::Ok; 10]);
        assert_eq!(attempts(&fleet.agent("ci"), &local.info.id), [Code::NotFound; 10]);
        let mut other = fleet.agent("other");
        assert_eq!(attempts(&other, &remote.info.id), [Code::NotFound; 10]);
        let close = v1::CloseSessionRequest { session_id: remote.info.id.clone() };
        assert_fault(world.block_on(other.agent.close_session(close.clone())), Code::NotFound, "no such session");

        // An operator, even of the same name, can look and close but not act.
        let mut operator = fleet.operator("ci");
        let codes = attempts(&operator, &remote.info.id);
        assert_eq!((&codes[..7], &codes[7..]), (&[Code::NotFound; 7][..], &[Code::Ok; 3][..]));
        world.block_on(operator.agent.close_session(close)).unwrap();
        let closed = world.log(&["--session", &remote.info.id, "--outcome", "closed"]);
        assert_eq!(closed[0]["by"], "the operator ci closed it");
    });
}

#[test]
fn only_an_operators_certificate_approves() {
    as_user(|world| {
        let fleet = Fleet::start(world, "");
        let (mut agent, operator) = (fleet.agent("ci"), fleet.operator("on-call"));
        let mut approver = world.approver_with(operator, "");
        let session = fleet.open(&agent, "safety = \"destructive\"\n[palier]\nreview = \"commands\"");
        let pending = world.start(&session, "bash", json!({ "command": "touch ran" }));
        let prompt = approver.prompt();
        assert_eq!(prompt.session.as_ref().unwrap().client, "ci");
        let yes = v1::AnswerPromptRequest { prompt_id: prompt.id, verdict: Verdict::Once.into(), ..Default::default() };
        assert_fault(world.block_on(agent.operator.answer_prompt(yes.clone())), Code::PermissionDenied, "operator_ca");
        assert_fault(
            world.block_on(agent.operator.read_log(v1::ReadLogRequest::default())),
            Code::PermissionDenied,
            "operator_ca",
        );
        assert!(!world.exists(fleet.work.join("project/ran")));

        world.block_on(fleet.operator("on-call").operator.answer_prompt(yes)).unwrap();
        let call_id = pending.finish().expect(Status::Ok).call_id;
        assert_eq!(world.log(&["--call", &call_id, "--outcome", "allowed"])[0]["by"], "a person (on-call)");
    });
}

#[test]
fn labels_are_checked_inherited_and_found() {
    as_user(|world| {
        let open = |labels: &[(&str, &str)], parent_id: &str| {
            let labels = labels.iter().map(|(name, value)| (name.to_string(), value.to_string())).collect();
            world.try_open(v1::OpenSessionRequest {
                labels,
                parent_id: parent_id.into(),
                ..world.request("security-auditor")
            })
        };
        assert_fault(open(&[("two words", "")], ""), Code::InvalidArgument, "a label's name");
        assert_fault(open(&[("note", "two\nlines")], ""), Code::InvalidArgument, "one line");
        let parent = open(&[("team", "search")], "").unwrap().info.id;
        let child = open(&[("step", "2")], &parent).unwrap().info.id;
        open(&[("team", "other")], "").unwrap();
        let listed = |label: &str| {
            let output = world.palier(&["sessions", "list", "--json", "--label", label]);
            let sessions: Vec<serde_json::Value> = serde_json::from_slice(&output.stdout).unwrap();
            Vec::from_iter(sessions.iter().map(|session| session["id"].as_str().unwrap().to_owned()))
        };
        assert_eq!(listed("team=search"), [parent, child.clone()]);
        assert_eq!(listed("step=2"), [child]);
    });
}
