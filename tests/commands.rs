//! Commands end, leave nothing behind, and stay within their limits.

use palier_api::v1::Status;
use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

#[test]
fn a_background_child_does_not_hold_up_the_result() {
    everywhere(|world| {
        let reply = world.open(SHELL).bash("sleep 600 & echo done");
        assert_eq!((reply.code(), reply.stdout()), (0, "done\n"));
        assert_has(&reply.message, "background = true");
        assert_eq!(world.count("sleep"), 0);
    });
}

#[test]
fn a_timeout_ends_every_descendant_and_keeps_the_output() {
    on(&[USER, USER_LANDLOCK, ROOT_LANDLOCK], |world| {
        let session = world.open(SHELL);
        let reply = session
            .call("bash", json!({"command": format!("echo partial; {STUBBORN}"), "timeout_seconds": 2}))
            .expect(Status::Ok);
        assert_eq!((reply.stdout(), &reply.output["timed_out"]), ("partial\n", &json!(true)));
        assert_eq!(world.count("sleep"), 0);
    });
}

#[test]
fn input_terminals_editors_and_pagers_never_hang() {
    on_both_tiers(|world| {
        world.sh("git init -q; touch a; git add a");
        let session = world.open(SHELL);
        assert_eq!(session.run("cat; read line; echo $?"), "1\n");
        session.fails("cat /dev/tty", "/dev/tty: No such device or address");
        session.fails("git commit", "git commit -m");
        assert_eq!(world.sh("git rev-list --all"), "");
        assert_has(&session.run("git commit -qm first && git -p log"), "first");
        let input = "line\n".repeat(200_000);
        assert_eq!(session.call("bash", json!({"command": "wc -l", "stdin": input})).stdout(), "200000\n");
        assert_eq!(session.call("bash", json!({"command": "echo unread", "stdin": input})).stdout(), "unread\n");
    });
}

#[test]
fn a_flood_of_output_keeps_its_head_and_tail_in_bounded_memory() {
    as_user(|world| {
        let session = world.open(SHELL);
        let reply = session.bash("echo head; head -c 1G /dev/zero; echo tail");
        assert!(reply.stdout().starts_with("head\n") && reply.stdout().ends_with("tail\n"));
        assert_eq!(
            (&reply.output["truncated"], &reply.output["dropped_bytes"]),
            (&json!(true), &json!((1 << 30) + 10 - (128 << 10)))
        );
        let status = world.read(format!("/proc/{}/status", world.daemon_pid().as_raw_nonzero()));
        let peak_kib: u64 = status.split("VmHWM:").nth(1).unwrap().split_whitespace().next().unwrap().parse().unwrap();
        assert!(peak_kib < 100 << 10, "{peak_kib} KiB");
        assert_eq!(session.run(r"printf '\xe2\x82'; sleep 0.05; printf '\xac \xff'"), "€ \u{fffd}");
    });
}

#[test]
fn the_working_directory_carries_over_and_variables_do_not() {
    on_both_tiers(|world| {
        let session = world.open(SHELL);
        assert_eq!(session.bash("mkdir 'a b' && cd 'a b' && export KEPT=1 && exit 7").code(), 7);
        assert_eq!(session.run("echo ${PWD##*/} [$KEPT]; bash -c 'cd /'"), "a b []\n");
        std::fs::remove_dir(world.workspace.join("a b")).unwrap();
        // It must not run somewhere other than where it was meant to.
        assert_has(
            &session.call("bash", json!({"command": "touch stray"})).expect(Status::Error).message,
            "working directory",
        );
        assert_eq!(session.run("pwd; ls"), format!("{}\n", world.workspace.display()));
    });
}

#[test]
fn a_command_behaves_as_under_bash_c() {
    as_user(|world| {
        let session = world.open(SHELL);
        for command in [
            "echo $0 $# $LINENO $SECONDS $? [$REPLY] [$OLDPWD]\necho $LINENO; missing-program",
            "  printf '%q ' 'a\\b' \"é\u{1}\u{7f}\" ' \t' $'\\n'  \n\n",
            "set -e; false; echo unreached",
            "shopt -s extglob\necho @(a|b)",
            "trap 'echo bye' EXIT; kill $$",
            "yes | head -1; echo ${PIPESTATUS[0]}; [ -c /dev/stdin ]",
            "echo first\nif then",
        ] {
            let plain = world.command("bash").args(["-c", command]).output().unwrap();
            let reply = session.bash(command);
            let code = plain.status.code().unwrap_or(128 + 15);
            assert_eq!(
                (reply.stdout(), reply.code()),
                (&*String::from_utf8_lossy(&plain.stdout), code.into()),
                "{command}"
            );
        }
        // Three streams, the note of the working directory, and the listing's own descriptor.
        assert_eq!(session.run("echo $(ls /proc/self/fd)"), "0 1 2 200 3\n");
    });
}

#[test]
fn a_waiting_shell_runs_nothing_that_an_agent_wrote() {
    as_user(|world| {
        let script = world.write("startup.sh", "echo ran >> ${BASH_SOURCE%/*}/trace");
        let env = [("BASH_ENV", script.display().to_string()), ("LD_LIBRARY_PATH", "/a b:/c".to_owned())];
        let session = crate::fixtures::open_with(world, &format!("{SHELL}env = [\"BASH_ENV\"]"), &env);
        assert_eq!(session.run("printenv LD_LIBRARY_PATH; ! env | grep LATE"), "/a b:/c\n");
        session.run("true");
        assert!(!world.exists("trace"));
        session.run("bash -c true");
        assert_eq!(world.read("trace"), "ran\n");
    });
}

#[test]
fn a_command_longer_than_an_argument_runs() {
    on_both_tiers(|world| {
        let command = format!("wc -c <<'END'\n{}\nEND", "$x".repeat(250_000));
        assert_eq!(world.open(SHELL).run(&command), "500001\n");
    });
}

#[test]
fn a_job_gives_what_is_new_and_can_be_stopped() {
    on_both_tiers(|world| {
        let session = world.open(SHELL);
        let command = format!("echo one; until [ -e go ]; do read -t 0.01 <> <(:); done; echo two; {STUBBORN}");
        let job =
            json!({"job_id": session.call("bash", json!({"command": command, "background": true})).text("job_id")});
        eventually("the job prints", || session.call("job_output", job.clone()).stdout() == "one\n");
        world.write("go", "");
        eventually("the job goes on", || world.count("sleep") == 2);
        assert!(world.open(SHELL).call("job_stop", job.clone()).status == Status::Error, "another session's job");
        let stopped = session.call("job_stop", job.clone());
        assert_eq!((stopped.stdout(), &stopped.output["running"], world.count("sleep")), ("two\n", &json!(false), 0));

        let short = session.call("bash", json!({"command": "exit 4", "background": true}));
        assert_eq!(session.call("job_output", json!({"job_id": short.text("job_id"), "wait_seconds": 30})).code(), 4);
    });
}

#[test]
fn no_job_and_no_file_outlives_its_session_or_a_killed_daemon() {
    on_both_tiers(|world| {
        world.sh("git init -q; echo KEY=x > .env");
        let listing = || world.sh("cd; find . -path ./.local -prune -o -print | sort");
        let before = listing();
        for kill_daemon in [false, true] {
            let session = world.open(SHELL);
            let tmp = session.run("echo -n $TMPDIR");
            session.call("bash", json!({"command": STUBBORN, "background": true})).expect(Status::Ok);
            eventually("the job runs", || world.count("sleep") == 2);
            assert_eq!(listing(), before);
            let pids = world.processes().into_iter().filter(|(_, name)| kill_daemon || name == "sleep");
            let pids: Vec<_> = pids.map(|(pid, _)| pid).collect();
            if kill_daemon {
                world.stop_daemon(Signal::KILL)
            } else {
                drop(session.close())
            }
            eventually("they all end", || !pids.iter().any(|pid| is_running(*pid)));
            assert_eq!((listing(), world.sh("ls ~/.local/state/palier/sessions")), (before.clone(), String::new()));
            assert!(tmp == "/tmp" || !world.exists(&tmp));
        }
    });
}

#[test]
fn temporary_directories_are_private_to_a_session() {
    on_both_tiers(|world| {
        let (first, second) = (world.open(SHELL), world.open(SHELL));
        let file = first.run("f=$(mktemp); echo mine > $f; echo -n $f");
        assert_eq!(first.run(&format!("cat {file}")), "mine\n");
        second.fails(&format!("cat {file}"), world.read_error());
        second.fails(&format!("rm {file}"), world.read_error());
        assert_eq!(first.run(&format!("cat {file}")), "mine\n");
    });
}

#[test]
fn a_command_over_its_limit_dies_alone_and_says_so() {
    on(&[USER, ROOT, USER_LANDLOCK], |world| {
        let limits = "max_memory = \"128MiB\"\nmax_processes = 20\nmax_cpu_seconds = 2\nmax_tmp = \"8MiB\"";
        let session = world.open(&format!("{SHELL}{limits}"));
        assert!(["rlimit", "cgroup"].contains(&session.info.enforcement.as_ref().unwrap().limits.as_str()));
        let job = session.call("bash", json!({"command": "sleep 600", "background": true}));
        for (command, key) in [
            ("head -c 400M /dev/zero | tail -c 400M > /dev/null", "max_memory"),
            (
                "for n in 1 2 3 4; do (head -c 60M /dev/zero; sleep 20) | tail -c 60M > /dev/null & done; wait",
                "max_memory",
            ),
            (
                "[ $PPID = 1 ] && prlimit --pid 1 --nofile=3:3; for n in $(seq 40); do sleep 20 & done; wait",
                "max_processes",
            ),
            ("while :; do :; done", "max_cpu_seconds"),
            ("set -e; for n in $(seq 100); do head -c 1M /dev/zero > $TMPDIR/$n; sleep 0.05; done", "max_tmp"),
        ] {
            let reply = session.bash(command);
            assert!(reply.code() != 0 && reply.message.contains(key), "{command}\n{reply:#?}");
        }
        assert_eq!(session.call("job_output", json!({"job_id": job.text("job_id")})).output["running"], true);
        assert_eq!(session.run("rm $TMPDIR/[0-9]*; echo alive"), "alive\n");
    });
}

#[test]
fn a_hint_names_the_likely_rule_and_only_when_there_is_one() {
    on_both_tiers(|world| {
        let notes = world.write(world.home.join("notes/a.txt"), "");
        let session = world.open(SHELL);
        let real = &world.home;
        let hint = session.bash("cat ~/notes/a.txt").message;
        assert_has(&hint, "likely");
        assert_has(&hint, &format!("read = [{:?}]", notes.parent().unwrap()));
        assert_has(&session.bash(&format!("touch {real:?}/new")).message, "write");
        let whole_home =
            session.bash(&format!("touch {real:?}")).message + &session.bash(&format!("ls {real:?}")).message;
        assert!(!whole_home.contains(&format!("{:?}]", world.root)), "{whole_home}");
        for innocent in
            ["cat missing.txt", "ls src/none", "/usr/bin/no-such-program", "false", "echo 'Permission denied: /root/x'"]
        {
            assert_eq!(session.bash(innocent).message, "", "{innocent}");
        }
    });
}

#[test]
fn a_shell_that_any_signal_kills_is_reported_as_killed() {
    as_user(|world| {
        let session = world.open(SHELL);
        for signal in [libc::SIGTERM, libc::SIGRTMIN() + 1] {
            let reply = session.call("bash", json!({ "command": format!("kill -{signal} $$"), "timeout_seconds": 20 }));
            assert_eq!((&reply.output["exit_code"], &reply.output["timed_out"]), (&json!(128 + signal), &json!(false)));
        }
    });
}

#[test]
fn no_name_keeps_a_process_from_being_counted_and_killed() {
    on(&[USER, USER_LANDLOCK, USER_LANDLOCK_UNSUPERVISED], |world| {
        let session = world.open(&format!("{SHELL}max_processes = 20"));
        // A process is named after the link through which it was executed.
        session.run(r"mkdir odd; ln -s /bin/sleep odd/$'\xff) Z 1 (\xfe'; ln -s /bin/sleep odd/$'a\nb) '");
        let count = r"for link in /proc/[0-9]*/cwd; do [ $link -ef odd ] && echo; done; true";
        let reply = session.bash("cd odd; for name in *; do setsid ./\"$name\" 600 & done; sleep 1; cd ..");
        assert_has(&reply.message, ") Z 1 (");
        assert_eq!(world.sh(count), "");
        let reply =
            session.bash("cd odd; for n in $(seq 12); do for name in *; do ./\"$name\" 20 & done; done; cd ..; wait");
        assert_has(&reply.message, "max_processes");
        assert_eq!(world.sh(count), "");
    });
}
