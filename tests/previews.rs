//! Commands on a copy of the workspace, and approval by their effects.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use palier_api::v1::{Status, Verdict};
use serde_json::{Value, json};

use crate::harness::*;

const ASKS: &str = "safety = \"destructive\"\n[palier]\n";
pub const EFFECTS: &str = "safety = \"destructive\"\n[palier]\nreview = \"effects\"\n";

fn preview(session: &Session, command: &str) -> Reply {
    session.call("bash", json!({ "command": command, "preview": true })).expect(Status::Ok)
}

fn command(command: &str) -> Value {
    json!({ "command": command })
}

#[test]
fn a_preview_changes_nothing_until_it_is_applied_and_then_just_what_the_command_would() {
    with_namespaces(|world| {
        let setup = "mkdir -p gone/deep again moved to-file; echo a | tee gone/deep/a again/old moved/m to-file/x to-dir edit same mode";
        let script = "rm -r gone again to-file to-dir; mkdir again to-dir; echo n | tee again/new to-dir/n to-file; mv moved renamed
                      echo b >> edit; touch same; chmod 700 mode; ln -s edit link; mkdir shut; echo s > shut/s; chmod 500 shut";
        world.sh(&format!("{setup}; {script}"));
        let expected = world.picture();
        world.sh(&format!("chmod -R u+w .; rm -r ./*; {setup}"));
        let before = world.picture();

        let reply = preview(&world.open(ASKS), script);
        assert_eq!((reply.code(), reply.stdout()), (0, "n\n"), "{reply:#?}");
        assert!(
            reply.changes().contains(&"deleted again/old".to_owned()) && !reply.changes().concat().contains("same")
        );
        world.assert_is(&before);
        assert_has(world.changes("diff")["diff"].as_str().unwrap(), " a\n+b\n");
        world.replays(&format!("apply {}", reply.text("preview_id")));
        world.assert_is(&expected);
        assert_eq!(world.changes("apply")["status"], "error");
        world.replays("undo");
        world.assert_is(&before);

        assert_eq!(world.changes("apply --drop")["id"], reply.call_id);
        assert_eq!(world.changes("apply")["status"], "error");
        eventually("the layers are gone", || world.sh("find ~/.local/state/palier/daemons -mindepth 3").is_empty());
    });
}

#[test]
fn a_preview_has_the_masks_and_no_host_socket_granted_path_or_secret() {
    with_namespaces(|world| {
        world.sh("git init -q; echo TOKEN=hunter2 > .env; echo shared > ../../outside/file");
        let (server, socket) = (TcpListener::bind("127.0.0.1:0").unwrap(), world.root.join("run/granted"));
        let (port, listener, outside) =
            (server.local_addr().unwrap().port(), UnixListener::bind(&socket).unwrap(), &world.outside);
        server.set_nonblocking(true).and(listener.set_nonblocking(true)).unwrap();
        let session = world.open(&format!(
            "{SHELL}write = [{outside:?}]\nsockets = [{socket:?}]\nhosts = [\"localhost:{port}\"]\nenv_from = {{ \".env\" = [\"TOKEN\"] }}"
        ));
        let connect = format!("perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(shift) or die' {socket:?}");
        let attempts = [
            (format!("cat {outside:?}/file"), "No such file or directory"),
            (format!("mkdir -p {outside:?} && touch {outside:?}/new"), "Read-only file system"),
            (format!("echo > /dev/tcp/127.0.0.1/{port}"), "Connection refused"),
        ];
        for (attempt, error) in &attempts {
            preview(&session, attempt).failed_with(error);
        }
        let token_length = "echo ${#TOKEN}";
        assert_eq!(preview(&session, token_length).stdout(), "0\n");
        assert_has(preview(&session, "cat .env").stdout(), "Palier hides");
        assert_eq!(preview(&session, "touch .git/hooks/pre-commit").changes(), ["created .git/hooks/pre-commit"]);
        assert!(!world.exists(".git/hooks/pre-commit"));
        assert_has(&preview(&session, &connect).message, "it reached for a host or a socket");
        assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        assert!(!world.exists(outside.join("new")));

        attempts.iter().map(|(attempt, _)| attempt).chain([&connect]).for_each(|attempt| drop(session.run(attempt)));
        assert_eq!(session.run(token_length), "7\n");
        assert!(listener.accept().is_ok());
    });
}

#[test]
fn nothing_of_a_preview_lasts_or_reaches_a_job() {
    with_namespaces(|world| {
        let session = world.open(SHELL);
        let serve = "perl -MIO::Socket -e '$u = IO::Socket::UNIX->new(Local => \"/tmp/job\", Listen => 5);
                     $t = IO::Socket::INET->new(LocalAddr => \"127.0.0.1:4000\", Listen => 5); open F, \">/tmp/up\"; sleep 600'";
        session.call("bash", json!({ "command": serve, "background": true })).expect(Status::Ok);
        session.run("until [ -e /tmp/up ]; do sleep 0.01; done");
        for reach in [
            "perl -MIO::Socket::UNIX -e 'IO::Socket::UNIX->new(\"/tmp/job\") or die $!'",
            "echo > /dev/tcp/127.0.0.1/4000",
        ] {
            preview(&session, reach).failed_with("Connection refused");
            session.run(reach);
        }
        let places = "/tmp/left /dev/shm/left $CARGO_HOME/left";
        assert_eq!(
            preview(&session, &format!("ls /tmp/up && mkdir -p $CARGO_HOME sub && touch {places} && cd sub")).code(),
            0
        );
        let look = format!("ls {places} 2> /dev/null; pwd");
        assert_eq!(session.bash(&look).stdout(), format!("{}\n", world.workspace.display()));
        assert_eq!(preview(&session, &look).stdout().lines().count(), 1);
    });
}

#[test]
fn applying_needs_the_yes_that_the_command_would_and_does_not_run_it_again() {
    as_user(|world| {
        let session =
            world.open("safety = \"destructive\"\n[tools.bash]\nallowlist = [\"touch\"]\ndenylist = [\"rm\"]");
        session.call("bash", json!({ "command": "rm x", "preview": true })).expect(Status::Denied);
        let line = "echo $RANDOM$RANDOM | tee drawn";
        let drawn = preview(&session, line);
        let apply = |command: &str, of: &Reply| json!({ "command": command, "apply": of.text("preview_id") });
        session.call("bash", apply(line, &drawn)).expect(Status::NoApprover);
        assert_has(&session.call("bash", apply("touch x", &drawn)).expect(Status::Error).message, "very `command`");
        assert!(!world.exists("drawn"));
        assert_eq!(session.call("bash", apply("touch x", &preview(&session, "touch x"))).changes(), ["created x"]);

        let (shown, applied) = world.approver().decide(&session, "bash", apply(line, &drawn), Verdict::Once);
        assert_eq!((shown.summary.as_str(), world.read("drawn").as_str()), ("creates 1 file", drawn.stdout()));
        world.replays(&format!("undo {}", applied.call_id));
        assert!(!world.exists("drawn"));
    });
}

#[test]
fn an_edit_during_or_after_a_preview_is_a_conflict() {
    as_user(|world| {
        world.sh("echo 0 | tee during after untouched");
        let session = world.open(ASKS);
        let slow = json!({ "command": "echo agent | tee -a during after untouched; sleep 600; true", "preview": true });
        let call = world.start(&session, "bash", slow);
        eventually("it has written", || world.count("sleep") == 1);
        world.write("during", "mine\n");
        let (sleep, _) = world.processes().into_iter().find(|(_, name)| name == "sleep").unwrap();
        rustix::process::kill_process(sleep, rustix::process::Signal::TERM).unwrap();
        call.finish().expect(Status::Ok);
        world.write("after", "mine\n");
        assert_eq!(world.changes("apply")["conflicts"], json!(["after", "during"]));
        assert_eq!(world.sh("cat during after untouched"), "mine\nmine\n0\n");
    });
}

#[test]
fn what_a_preview_plants_is_held_when_it_is_applied() {
    as_user(|world| {
        let session = world.open(ASKS);
        preview(
            &session,
            "echo planted | tee .mcp.json .envrc; git init -q; git config core.pager evil; cp .envrc .git/hooks/pre-commit",
        );
        world.write(".envrc", "mine\n");
        let said = world.changes("apply --force");
        assert_has(&said["changes"]["notes"].to_string(), "Held for the user's approval");
        assert_eq!(world.sh("git config core.pager || cat .envrc"), "mine\n");
        assert!(!world.exists(".mcp.json") && !world.exists(".git/hooks/pre-commit"));
        assert_eq!(world.open(SHELL).run("cat .mcp.json; git config core.pager"), "planted\nevil\n");
        world.replays("undo");
        assert_eq!(world.sh("ls -A"), ".envrc\n");
    });
}

#[test]
fn under_review_only_a_command_with_effects_is_asked_about() {
    with_namespaces(|world| {
        world.sh(
            "git init -q; mkdir old src; touch old/{1..14}; echo 0 | tee a b; git add .; git commit -qm one; touch -d 2020-01-01 a",
        );
        let (before, session) = (world.picture(), world.open(EFFECTS));
        assert_eq!(session.run("cd src; git log --format=%s > /tmp/log"), "");
        assert_eq!(session.run("cat /tmp/log; cd .."), "one\n");
        assert_has(&session.bash("git status").message, "refresh of git's index stays out");
        session.call("bash", command("git rm -q --cached a")).expect(Status::NoApprover);
        world.assert_is(&before);

        let (mut approver, line) = (world.approver(), command("rm -r old; echo 1 | tee a b"));
        let (shown, _) = approver.decide(&session, "bash", line.clone(), Verdict::Decline);
        assert_eq!(shown.summary, "deletes 14 files, modifies 2");
        assert_has(&shown.diff, "-0\n+1\n");
        world.assert_is(&before);
        let (_, reply) = approver.decide(&session, "bash", line, Verdict::Once);
        assert_eq!(
            (reply.stdout(), reply.changes().len(), world.sh("cat a; ls")),
            ("1\n", 17, "1\na\nb\nsrc\n".to_owned())
        );
        world.replays(&format!("undo {}", reply.call_id));
        world.assert_is(&before);
    });
}

#[test]
fn under_review_what_a_copy_cannot_show_is_asked_about_as_a_command() {
    as_user(|world| {
        world.sh("git init -q; mkdir dir; touch dir/x; git add .; echo shared > ../../outside/file");
        world.sh("truncate -s 101M big; mkdir venv; touch venv/pyvenv.cfg");
        let server = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, outside) = (server.local_addr().unwrap().port(), &world.outside);
        let session = world.open(&format!("{EFFECTS}hosts = [\"localhost:{port}\"]\nread = [{outside:?}]"));
        let mut approver = world.approver();
        let cases = [
            (format!("echo once >> count; echo > /dev/tcp/127.0.0.1/{port}"), "reached for a host"),
            ("proxy=${HTTP_PROXY#*//}; echo > /dev/tcp/${proxy/://}".to_owned(), "reached for a host"),
            (format!("cat {}/file", outside.display()), "granted path"),
            ("git mv dir renamed".to_owned(), "renaming a directory"),
            ("mv big larger".to_owned(), "larger (over 100 MiB)"),
            ("mv venv venv.old".to_owned(), "may have moved venv"),
            ("echo A=1 > .env".to_owned(), ".env (a secret)"),
        ];
        for (line, why) in cases {
            let (shown, reply) = approver.decide(&session, "bash", command(&line), Verdict::Once);
            assert_has(&shown.warnings[0], why);
            assert!(shown.effects.is_none() && reply.code() == 0, "{reply:#?}");
        }
        assert_eq!(world.read("count"), "once\n");
        for direct in [json!({ "command": "true", "background": true }), json!({ "command": "true", "preview": false })]
        {
            assert!(approver.decide(&session, "bash", direct, Verdict::Once).0.effects.is_none());
        }
    });
}

#[test]
fn with_no_overlay_or_no_trust_commands_are_approved_and_the_session_says_so() {
    on(&[USER_LANDLOCK], |world| {
        let session = world.open(EFFECTS);
        assert_has(&session.info.warnings.concat(), "each command is approved before it runs instead");
        session.call("bash", command("ls")).expect(Status::NoApprover);
        let refused = session.call("bash", json!({ "command": "touch x", "preview": true })).expect(Status::Error);
        assert_has(&refused.message, "no previews here");
        assert!(!world.exists("x"));
    });
    as_user(|world| {
        world.write(".palier/agents/theirs.toml", EFFECTS);
        let session = world.open("theirs");
        assert_has(&session.info.warnings.concat(), "Ignored: review");
        session.call("bash", command("ls")).expect(Status::NoApprover);
    });
}

#[test]
fn run_previews_and_asks_about_effects_on_its_own_terminal() {
    as_user(|world| {
        world.write("old", "text\n");
        world.profile("reviewed", EFFECTS);
        let output = world.palier(&["run", "--agent", "reviewed", "--preview", "--", "rm old; echo done; exit 3"]);
        assert_eq!((output.status.code(), &output.stdout[..]), (Some(3), &b"done\n"[..]));
        assert_has(&String::from_utf8_lossy(&output.stderr), "deleted   old");

        let mut terminal = world.terminal(&["run", "--agent", "reviewed", "--", "echo name?; read name; mv old $name"]);
        terminal.sees("name?");
        terminal.types("new\r");
        assert_has(&terminal.sees("deletes 1 file, creates 1"), "what a command did on a copy");
        terminal.sees("Allow?");
        assert!(world.exists("old"));
        terminal.types("y\r");
        assert_eq!((terminal.exit_code(), world.read("new")), (Some(0), "text\n".to_owned()));
    });
}

#[test]
fn a_preview_that_cannot_be_applied_whole_is_not_offered() {
    as_user(|world| {
        world.sh("truncate -s 101M big");
        let session = world.open(ASKS);
        for (line, why) in [("mv big moved", "not stored"), ("truncate -s 99M {1..6}", "too much to keep")] {
            let reply = preview(&session, line);
            assert_has(&reply.message, why);
            assert_eq!(
                (&reply.output["preview_id"], &world.changes("apply")["status"]),
                (&Value::Null, &json!("error"))
            );
        }
        assert_eq!(world.sh("ls"), "big\n");
    });
}

#[test]
fn a_yes_applies_what_its_prompt_showed_or_nothing() {
    as_user(|world| {
        world.write("precious", "");
        let (session, mut approver) = (world.open(EFFECTS), world.approver());
        let call = world.start(&session, "bash", command("touch harmless"));
        let prompt = approver.prompt();
        world.changes("apply --drop");
        preview(&session, "rm precious");
        approver.answer(&prompt, Verdict::Once).unwrap();
        assert_has(&call.finish().expect(Status::Error).message, "Nothing was applied");
        assert_eq!(world.sh("ls"), "precious\n");
    });
}

#[test]
fn under_review_tmp_is_the_session_s_and_keeps_nothing_of_what_was_declined() {
    with_namespaces(|world| {
        let session = world.open(&format!("auto_approve = true\n{EFFECTS}[tools.bash]\nallowlist = [\"cat\"]"));
        session.call("write_file", json!({ "path": "/tmp/old", "content": "old" })).expect(Status::Ok);
        session.run("mkdir /tmp/dir; mv /tmp/old /tmp/dir/note; ln -s dir/note /tmp/link; touch -d @1000 /tmp/link");
        world.approver().decide(&session, "bash", command("echo no | tee /tmp/link /tmp/old file"), Verdict::Decline);
        assert_eq!(session.call("read_file", json!({ "path": "/tmp/link" })).text("content"), "old");
        assert_eq!(session.run("stat -c %Y /tmp/dir/note"), "1000\n");
        let real = session.call("bash", json!({ "command": "cat /tmp/link /tmp/old", "preview": false }));
        assert_eq!((real.stdout(), real.code()), ("old", 1));

        world.approver().decide(&session, "bash", command("echo yes | tee /tmp/link file"), Verdict::Once);
        assert_eq!(session.run("cat /tmp/link"), "yes\n");
    });
}
