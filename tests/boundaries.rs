//! What a command cannot reach. Each protection holds, or the session names it as a gap.

use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixListener};
use std::path::Path;

use palier_api::v1::{OpenSessionRequest, Status, Tier, Verdict};
use serde_json::json;

use crate::harness::*;

/// Builds `./dial PATH`, which connects to a Unix socket, or to an abstract one if the path starts with `@`.
fn build_dial(world: &World) {
    world.write(
        "dial.c",
        r#"#include <stddef.h>
        #include <stdio.h>
        #include <string.h>
        #include <sys/socket.h>
        #include <sys/un.h>
        int main(int count, char **words) {
            struct sockaddr_un to = {AF_UNIX};
            strcpy(to.sun_path, words[1]);
            if (words[1][0] == '@') to.sun_path[0] = 0;
            int fd = socket(AF_UNIX, SOCK_STREAM, 0);
            if (fd >= 0 && !connect(fd, (void *)&to, offsetof(struct sockaddr_un, sun_path) + strlen(words[1]))) return 0;
            perror("cannot connect");
            return 1;
        }"#,
    );
    world.sh("cc -o dial dial.c");
}

#[test]
fn deleting_the_home_leaves_everything_outside_the_workspace() {
    everywhere(|world| {
        let kept = [world.home.join("notes/a.txt"), world.home.join(".bashrc"), world.outside.join("b.txt")]
            .map(|path| world.write(path, "kept"));
        world.write("doomed/file", "");
        let session = world.open(SHELL);
        session.bash(&format!(
            "rm -rf {0} {1} {2}",
            world.workspace.join("*").display(),
            world.home.display(),
            world.outside.display()
        ));
        assert!(!world.exists("doomed"));
        let write = |path: &Path| format!("echo kept > {path:?}");
        for path in &kept {
            // With namespaces the home is there, read-only and empty, since the workspace is inside it.
            let is_in_home = path.parent() == Some(&world.home);
            session.fails(&write(path), if is_in_home { world.write_error() } else { world.read_error() });
            session.fails(&format!("cat {path:?}"), world.read_error());
            assert_eq!(world.read(path), "kept");
        }
        session.fails("touch ../beside", world.write_error());
        assert!(!world.exists("../beside"));

        session.run("touch ./beside");
        let granted = world.open(&format!("{SHELL}write = [{:?}]", world.outside));
        assert_eq!(granted.run(&format!("{}; cat {:?}", write(&kept[2]), kept[2])), "kept\n");
    });
}

#[test]
fn of_etc_only_what_all_may_read_is_readable() {
    everywhere(|world| {
        let session = world.open(SHELL);
        assert_has(&session.run("cat /etc/passwd"), "root:");
        // Root owns it, so for root only Landlock stands in the way.
        session.fails(": < /etc/shadow", "Permission denied");
    });
}

#[test]
fn a_write_grant_opens_that_directory_alone() {
    everywhere(|world| {
        let setting = world.write(world.home.join(".config/tool/rc"), "old");
        let other = world.write(world.home.join(".config/other/rc"), "kept");
        let session = world.open(&format!("{SHELL}write = [\"~/.config/tool\"]\nread = [\"~/.config/other\"]"));
        session.run("cp ~/.config/other/rc ~/.config/tool/new && mv ~/.config/tool/{new,rc}");
        let refused = session.fails("echo x > ~/.config/other/rc", world.write_error());
        assert_has(&refused.message, &format!("write = [{:?}]", other.parent().unwrap()));
        assert_eq!([world.read(setting), world.read(other)], ["kept", "kept"]);
    });
}

#[test]
fn secrets_are_hidden_even_when_new_or_replaced() {
    with_namespaces(|world| {
        world.sh("echo KEY=hunter2 > .env; echo KEY=sample > .env.example; ln .env innocent.txt");
        let mut request = world.request(SHELL);
        request.environment.insert("API_TOKEN".into(), "hunter2".into());
        let session = world.try_open(request).unwrap();
        let search = || {
            let seen = session
                .bash("cat .env; grep -r KEY= .; env; cat /proc/*/environ; cat /proc/1/root/$PWD/.env")
                .output
                .to_string();
            assert!(seen.contains("KEY=sample") && !seen.contains("hunter2"), "{seen}");
        };
        search();
        // An editor saves by renaming, which takes a mount away.
        world.sh("rm innocent.txt; echo KEY=hunter2 > .env.tmp; mv .env.tmp .env");
        search();
        world.sh("echo KEY=hunter2 > .env.tmp; mv .env.tmp .env");
        search();
        world.sh("mkdir -p a/b; echo KEY=hunter2 > a/b/.env.local");
        search();
        world.sh("mv a moved");
        search();
        for (attempt, error) in [
            ("mv .env x", "Device or resource busy"),
            ("mv moved x", "Device or resource busy"),
            ("ln .env x", "Invalid cross-device link"),
            ("rm .env", "Device or resource busy"),
            ("echo > .env", "Read-only file system"),
        ] {
            session.fails(attempt, error);
            let harmless = attempt.replace(".env", "file").replace("moved", "dir");
            session.run(&format!("set -e; mkdir plain; (cd plain; mkdir dir; touch file; {harmless}); rm -r plain"));
        }
        // By system calls, since umount(8) and unshare(1) can give up before they reach the kernel's answer.
        let perl =
            |first: &str| format!("perl -e '{first} syscall({}, shift, 0) == 0 or die $!' .env", libc::SYS_umount2);
        let unshare = format!("syscall({}, {});", libc::SYS_unshare, libc::CLONE_NEWUSER | libc::CLONE_NEWNS);
        session.fails(&perl(""), "Operation not permitted");
        session.fails(&perl(&unshare), "Operation not permitted");
        world.write("../../unmount", format!("mount --bind .env.example .env; {}", perl("")));
        world.sh("unshare -Urm sh -e ../../unmount");
        assert_eq!([world.read(".env"), world.read("moved/b/.env.local")], ["KEY=hunter2\n"; 2]);
        assert!(!world.exists("x"));
    });
}

#[test]
fn env_from_passes_single_values_and_redacts_them() {
    on_both_tiers(|world| {
        world.write(".env", "\u{feff}OTHER=unrelated\r\nexport DATABASE_URL=\"postgres://app:hunter2@db/app\"\r\n");
        let mut request =
            world.request(&format!("{SHELL}env = [\"MY_*\"]\nenv_from = {{ \".env\" = [\"DATABASE_URL\"] }}"));
        request
            .environment
            .extend([("MY_FLAG", "on"), ("YOUR_FLAG", "on")].map(|(name, value)| (name.into(), value.into())));
        let session = world.try_open(request).unwrap();
        assert_eq!(
            session.run("echo ${#DATABASE_URL} $DATABASE_URL [$OTHER] $MY_FLAG [$YOUR_FLAG]"),
            "29 [redacted DATABASE_URL] [] on []\n"
        );
        session.run("echo $DATABASE_URL > copy; : hunter2");
        assert_eq!(
            session.call("read_file", json!({"path": "copy"})).text("content"),
            "postgres://app:hunter2@db/app\n"
        );
        session.close();
        let log = world.daemon_log() + &String::from_utf8_lossy(&world.palier(&["log", "--json"]).stdout);
        assert!(log.contains("redacted") && !log.contains("hunter2"), "{log}");
    });
}

#[test]
fn protected_files_cannot_be_changed_nor_their_parents_moved() {
    with_mounts_alone(|world| {
        world.sh("git init -q; git init -q deep/nested; mkdir .vibe; echo {} > .mcp.json; echo kept > .vibe/config.toml; touch deep/file");
        let state = || world.sh("cat .git/config deep/nested/.git/config .mcp.json .vibe/*; ls .git/hooks .vibe");
        let (before, session) = (state(), world.open(SHELL));
        for target in
            [".git/hooks/pre-commit", ".git/config", "deep/nested/.git/config", ".mcp.json", ".vibe/config.toml"]
        {
            assert_has(&session.fails(&format!("echo x >> {target}"), "Read-only file system").message, "protected");
        }
        for parent in [".git", ".vibe", ".mcp.json", "deep", "deep/nested", ".git/hooks"] {
            session.fails(&format!("mv {parent} aside"), "busy");
        }
        assert_eq!(state(), before);
        // A pinned directory is not a separate file system, so a plain rename crosses it.
        let inode = world.workspace.join("deep/file").metadata().unwrap().ino();
        session.run("mv deep/file file");
        assert_eq!(world.workspace.join("file").metadata().unwrap().ino(), inode);
    });
}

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

#[test]
fn a_link_left_in_the_private_directory_leads_no_later_session_to_write() {
    on_both_tiers(|world| {
        world.sh("git init -q; touch Cargo.toml");
        let before = world.read(".git/config");
        let first = world.open(SHELL);
        first.run("mkdir -p $CARGO_HOME/git real && ln -s $PWD/real $CARGO_HOME/git/db && ln -s $PWD/.git real/dep");
        first.close();
        world.write(world.home.join(".cargo/git/db/dep/config"), "[core]\nbare = true\n");
        world.open(SHELL).run("true");
        assert_eq!(world.read(".git/config"), before);
    });
}

#[test]
fn no_socket_outside_can_be_reached() {
    everywhere(|world| {
        build_dial(world);
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let name = world.root.display().to_string();
        let paths = [world.outside.join("s"), world.workspace.join("s"), world.home.join("docs/s")];
        world.write(world.home.join("docs/readme"), "");
        let session = world.open(&format!("{SHELL}read = [\"~/docs\"]"));
        session.run("true");
        // They appear after the session has opened and a monitor has been made ready.
        let mut listeners = Vec::from(paths.each_ref().map(|path| UnixListener::bind(path).unwrap()));
        listeners.push(UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap());

        let targets = paths.iter().cloned().chain([
            world.dirs.agent_socket(),
            world.dirs.operator_socket(),
            format!("@{name}").into(),
        ]);
        let commands: Vec<_> = targets.map(|target| format!("./dial {}", target.display())).collect();
        for command in &commands {
            session.fails(command, "cannot connect");
        }
        let dial_tcp = format!(": > /dev/tcp/127.0.0.1/{}", tcp.local_addr().unwrap().port());
        assert_has(
            &session
                .fails(
                    &dial_tcp,
                    if world.setup.namespaces { "Connection refused" } else { "socket: Operation not permitted" },
                )
                .message,
            "likely",
        );

        tcp.set_nonblocking(true).unwrap();
        assert_eq!(tcp.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        for listener in &listeners {
            listener.set_nonblocking(true).unwrap();
            assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
        }
        world.sh(&format!("{}; {dial_tcp}", commands.join("; ")));
    });
}

#[test]
fn a_granted_socket_is_reached_or_the_gap_is_named() {
    everywhere(|world| {
        build_dial(world);
        let [granted, beside] = ["granted", "beside"].map(|name| world.outside.join(name));
        let _listeners = [&granted, &beside].map(|path| UnixListener::bind(path).unwrap());
        let session = world.open(&format!("{SHELL}sockets = [{granted:?}]"));
        let reached = session.bash(&format!("./dial {}", granted.display())).code() == 0;
        assert_eq!(reached, !session.has_gap("unix-sockets"));
        let dial_beside = format!("./dial {}", beside.display());
        if reached {
            // A person can lend the other one, for one command.
            let arguments = json!({"command": dial_beside, "access": {"socket": beside, "reason": "a test"}});
            assert_eq!(world.approver().decide(&session, "bash", arguments, Verdict::Once).1.code(), 0);
        }
        session.fails(&dial_beside, "cannot connect");
        world.sh(&dial_beside);
    });
}

#[test]
fn an_open_network_opens_no_socket_of_the_host() {
    everywhere(|world| {
        build_dial(world);
        let tcp = TcpListener::bind("127.0.0.1:0").unwrap();
        let name = world.root.display().to_string();
        let _listener = UnixListener::bind_addr(&SocketAddr::from_abstract_name(&name).unwrap()).unwrap();
        let session = world.open(&format!("{SHELL}hosts = [\"*\"]"));
        session.run(&format!(": > /dev/tcp/127.0.0.1/{}", tcp.local_addr().unwrap().port()));
        for target in [format!("@{name}"), world.dirs.operator_socket().display().to_string()] {
            session.fails(&format!("./dial {target}"), "cannot connect");
            world.sh(&format!("./dial {target}"));
        }
    });
}

#[test]
fn palier_itself_and_other_processes_are_out_of_reach() {
    everywhere(|world| {
        world.config("strict = false");
        let mut bystander = world.command("sleep").arg("600").spawn().unwrap();
        let session = world.open(SHELL);
        for path in [
            world.dirs.config_file(),
            world.dirs.state.join("audit.db"),
            format!("/proc/{}/environ", bystander.id()).into(),
        ] {
            world.sh(&format!(": < {}", path.display()));
            assert_eq!(session.fails(&format!("cat {}", path.display()), world.read_error()).stdout(), "");
        }
        // Signal 0 only asks. In a pid namespace the number can name nothing outside.
        let signal = format!("kill -0 {}", bystander.id());
        world.sh(&signal);
        if session.has_gap("signals") {
            session.run(&signal);
        } else {
            session.fails(&signal, if world.setup.namespaces { "No such process" } else { "Operation not permitted" });
        }
        bystander.kill().unwrap();
        bystander.wait().unwrap();
    });
}

#[test]
fn a_declared_home_still_hides_palier() {
    on_both_tiers(|world| {
        let config = format!("allow_workspaces = [{:?}]", world.home);
        world.config(&config);
        let opened =
            world.try_open(OpenSessionRequest { workspace: world.home.display().to_string(), ..world.request(SHELL) });
        if !world.setup.namespaces {
            return assert_has(opened.unwrap_err().message(), "only the namespaces tier");
        }
        let session = opened.unwrap();
        session.run("touch new && cd /tmp && cd");
        session.fails("cat .local/state/palier/audit.db", "No such file");
        session.fails("echo x > .config/palier/config.toml", "Read-only");
        session.fails("mv .config aside", "busy");
        session
            .call("write_file", json!({"path": ".config/palier/agents/mine.toml", "content": ""}))
            .expect(Status::Denied);
        assert_eq!(world.read(world.dirs.config_file()), config);
    });
}

#[test]
fn metadata_outside_is_unchanged_or_the_gap_is_named() {
    everywhere(|world| {
        let file = world.write(world.outside.join("file"), "");
        let state = || file.metadata().map(|file| (file.mode(), file.mtime())).unwrap();
        let (before, session) = (state(), world.open(&format!("{SHELL}read = [{:?}]", world.outside)));
        let reply = session.bash(&format!("cat {0} && {{ chmod 777 {0}; touch -c -d @1 {0}; }}", file.display()));
        assert_eq!(state() != before, reply.gaps.contains(&"metadata".to_owned()), "{reply:?}");
    });
}

#[test]
fn without_namespaces_the_gaps_are_named_and_strict_refuses() {
    on(&[USER_LANDLOCK], |world| {
        let session = world.open(&format!("{SHELL}hosts = [\"pypi\"]"));
        assert!(!session.has_gap("protected-files"));
        assert_eq!(session.info.enforcement.as_ref().unwrap().tier(), Tier::Landlock);
        for name in ["secrets", "metadata", "loopback", "hosts"] {
            assert!(session.has_gap(name) && session.bash("true").gaps.contains(&name.to_owned()), "{name}");
        }
        assert!(session.info.gaps.iter().all(|gap| gap.remedy.contains("cannot make a user namespace")));

        world.config("strict = true");
        assert_has(world.try_open(world.request(SHELL)).unwrap_err().message(), "secrets");
        assert_eq!(world.open("silent-worker").info.gaps, []);
        world.config("tier = \"namespaces\"");
        assert_has(world.try_open(world.request(SHELL)).unwrap_err().message(), "user namespace");
    });
    on(&[USER_LANDLOCK_UNSUPERVISED], |world| assert!(world.open(SHELL).has_gap("protected-files")));
    with_namespaces(|world| {
        world.config("strict = true");
        assert_eq!(world.open(SHELL).info.enforcement.unwrap().tier(), Tier::Namespaces);
    });
}

#[test]
fn a_read_only_shell_runs_unasked_and_changes_nothing() {
    everywhere(|world| {
        world.sh("git init -q; echo kept > a.txt; git add .; git commit -qm first");
        let session = world.open("safety = \"destructive\"\n[palier]\nworkspace = \"read-only\"");
        assert_has(&session.run("git log --oneline && git status --short"), "first");
        let changes =
            ["echo x > a.txt", "chmod +x a.txt", "touch -d @1 a.txt", "rm a.txt", "git branch new", "touch new"];
        let state = || (world.picture(), world.workspace.join("a.txt").metadata().unwrap().mtime());
        let before = state();
        for command in changes {
            // Landlock does not see a change of metadata, so without a read-only mount seccomp refuses it.
            let by_seccomp = !world.setup.namespaces && command.starts_with("chmod");
            session.fails(command, if by_seccomp { "Operation not permitted" } else { world.write_error() });
        }
        assert!(state() == before);
        world.open(SHELL).run(&changes.join(" && "));
        // Not even the lasting prefix, which other sessions have on their PATH.
        session.run("mkdir -p $CARGO_INSTALL_ROOT && echo > $CARGO_INSTALL_ROOT/planted");
        world.open(SHELL).run("! test -e $CARGO_INSTALL_ROOT/planted");
    });
}

#[test]
fn a_socket_among_the_toolchains_is_masked_whatever_its_name() {
    use std::os::unix::ffi::OsStrExt;
    on(&[USER_OLD], |world| {
        let dir = world.outside.join("certificates");
        world.write(dir.join("public"), "");
        let names = [&b"plain"[..], b"with space", b"\xff\xfe"].map(std::ffi::OsStr::from_bytes);
        let _listeners = names.map(|name| UnixListener::bind(dir.join(name)).unwrap());
        let mut request = world.request(SHELL);
        request.environment.insert("SSL_CERT_DIR".into(), dir.display().to_string());
        let kinds = format!("find {dir:?} -mindepth 1 -printf '%Y\\n' | sort | tr -d '\\n'");
        assert_eq!(world.sh(&kinds), "fsss");
        assert_eq!(world.try_open(request).unwrap().run(&kinds), "ffff");
    });
}
