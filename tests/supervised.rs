//! The calls that a supervisor carries out end as the kernel's own do.

use std::io::{ErrorKind, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::harness::*;

/// Makes the calls on its input, one to a line, and prints the error of each and then the tree.
const CALLS: &str = r#"
    #define _GNU_SOURCE
    #include <errno.h>
    #include <fcntl.h>
    #include <stdio.h>
    #include <string.h>
    #include <sys/stat.h>
    #include <unistd.h>
    static int put(const char *path, int flags) {
        int file = open(path, flags, 0666);
        return file < 0 ? -1 : (write(file, "x", 1) + 2) * close(file);
    }
    int main() {
        char a[99], b[99];
        for (int call; scanf("%d %98s %98s", &call, a, b) == 3;) {
            int result = call == 0 ? put(a, O_WRONLY | O_CREAT | O_TRUNC) : call == 1 ? put(a, O_RDWR | O_CREAT | O_EXCL)
                : call == 2 ? put(a, O_WRONLY | O_APPEND) : call == 3 ? put(a, O_WRONLY | O_CREAT | O_NOFOLLOW)
                : call == 4 ? mkdir(a, 0777) : call == 5 ? symlink(b, a) : call == 6 ? link(a, b)
                : call == 7 ? rename(a, b) : call == 8 ? renameat2(AT_FDCWD, a, AT_FDCWD, b, RENAME_NOREPLACE)
                : call == 9 ? unlink(a) : call == 10 ? rmdir(a) : call == 11 ? chmod(a, 0751)
                : call == 12 ? linkat(AT_FDCWD, a, AT_FDCWD, b, AT_SYMLINK_FOLLOW) : umask(strlen(a) * 011) * 0;
            printf("%d %s %s: %s\n", call, a, b, result ? strerror(errno) : "ok");
        }
    }"#;

#[test]
fn generated_calls_give_the_same_errors_and_the_same_tree_as_outside() {
    let path = || {
        prop::sample::select(
            &["f", "g", "d", "e", "l", "d/f", "d/e", "l/f", "d/../g", "f/x", "e/", "f/", "l/", "d/.", "d/.."][..],
        )
    };
    let calls = prop::collection::vec((0..14, path(), path()), 60);
    on(&[USER, USER_LANDLOCK, USER_OLD], |world| {
        world.write("calls.c", CALLS);
        world.sh("cc -o calls calls.c");
        let session = world.open(SHELL);
        let config = Config {
            rng_seed: RngSeed::Fixed(1),
            cases: 40,
            max_shrink_iters: 0,
            failure_persistence: None,
            ..Config::default()
        };
        let run = |calls: Vec<(i32, &str, &str)>| {
            // A link must not lead out of the twin.
            let calls = calls.iter().filter(|(call, _, target)| *call != 5 || !target.contains(".."));
            world.write("list", calls.map(|(call, a, b)| format!("{call} {a} {b}\n")).collect::<String>());
            let script = |dir| {
                format!(
                    "(rm -rf {dir}; mkdir -p {dir}/top/d; cd {dir}/top; ../../calls < ../../list; find . -printf '%p %y %m %n %l\\n' -type f -printf '%p %s\\n' | sort)"
                )
            };
            let (inside, outside) = (session.run(&script("inside")), world.sh(&script("outside")));
            let differing = inside.lines().zip(outside.lines()).find(|(inside, outside)| inside != outside);
            prop_assert!(inside == outside, "{differing:?}");
            Ok(())
        };
        TestRunner::new(config).run(&calls, run).unwrap();
    });
}

#[test]
fn pipes_devices_and_descriptors_open_as_outside() {
    everywhere(|world| {
        let script = "set -e; mkfifo pipe; (sleep 0.05; cat pipe) & echo through a pipe > pipe; wait; rm pipe
            echo to stdout > /dev/stdout; echo to nothing > /dev/null; echo substituted > >(cat > out); wait $!; cat out
            (umask 077; : > private; mkdir dir); stat -c %a private dir; rm -r private dir
            for round in 1 2 3 4 5 6 7 8 9; do install /bin/true program; ./program; rm program; done
            { : > /dev/tty; } 2>&1 | grep -o 'No such device or address'";
        let expected = "through a pipe\nto stdout\nsubstituted\n600\n700\nNo such device or address\n";
        assert_eq!(world.open(SHELL).run(script), expected);
    });
}

#[test]
fn a_command_can_set_up_user_namespaces_within_one_another() {
    as_user(|world| {
        assert_eq!(world.open(SHELL).run("unshare -U --map-user=7 --map-group=7 unshare -U --map-user=8 id -u"), "8\n")
    });
}

#[test]
fn a_signal_ends_the_wait_for_the_other_end_of_a_pipe() {
    on_both_tiers(|world| {
        let script = r#"mkfifo pipe; perl -e '$SIG{ALRM} = sub {}; alarm 1; open(F, ">pipe") or print "$!\n"'"#;
        assert_eq!(world.open(SHELL).run(script), "Interrupted system call\n");
    });
}

#[test]
fn without_a_listener_the_gap_is_named_and_strict_refuses() {
    on(&[USER_UNSUPERVISED], |world| {
        let session = world.open(SHELL);
        assert_eq!(session.bash("true").gaps, ["supervisor"]);
        assert_has(&session.info.gaps[0].remedy, "cannot get a seccomp listener");
        world.config("strict = true");
        assert_has(world.try_open(world.request(SHELL)).unwrap_err().message(), "supervisor");
    });
}

#[test]
fn a_named_pipe_is_read_as_outside_while_the_supervisor_opens_every_file() {
    on_both_tiers(|world| {
        world.write(".env", "KEY=hunter2\n");
        let script = "set -e; mkfifo there back; (sleep 0.1; echo late > there) & cat there; wait
            (exec 3> there 4< back; cat <&4) & exec 3< there 4> back; echo both >&4; exec 4>&-; wait; cat <(echo unnamed)";
        assert_eq!(world.open(SHELL).run(script), "late\nboth\nunnamed\n");
    });
}

#[test]
fn a_directory_that_moves_during_a_lookup_leads_to_no_secret() {
    on(&[USER_LANDLOCK], |world| {
        // Only the path tells that a file lies in a directory which is hidden as a whole.
        world.sh("mkdir -p a/b/moving a/b/vault vault; echo hunter2 > vault/key; echo plain > a/b/vault/key; chmod 300 vault");
        world.sh("ln -s $(printf './%.0s' {1..500}).. a/b/moving/up");
        let session = world.open(SHELL);
        let read = r#"cd a/b/moving; touch "$OLDPWD/started"
            perl -e 'for (1..400) { $seen{open(F, "up/vault/key") ? <F> : "missing\n"}++ } print sort keys %seen'"#;
        let has_ended = AtomicBool::new(false);
        let seen = std::thread::scope(|scope| {
            scope.spawn(|| {
                let places = ["a/b/moving", "moving"].map(|name| world.workspace.join(name));
                eventually("the command is in the directory", || world.exists("started"));
                while !has_ended.load(Ordering::Relaxed) {
                    std::fs::rename(&places[0], &places[1]).and(std::fs::rename(&places[1], &places[0])).unwrap();
                }
            });
            let reply = session.bash(read);
            has_ended.store(true, Ordering::Relaxed);
            reply.stdout().to_owned()
        });
        assert!(seen.contains("plain") && !seen.contains("hunter2"), "{seen}");
        world.sh("chmod 700 vault");
    });
}

#[test]
#[ignore = "needs root"]
fn as_root_the_proxy_on_the_hosts_loopback_answers_no_other_user() {
    on(&[ROOT_LANDLOCK], |world| {
        let session = world.open(SHELL);
        let port = session.run(r#"perl -MIO::Socket -e 'print IO::Socket::INET->new("127.0.31.28:31280")->peerport'"#);
        let ask = || {
            let mut proxy = std::net::TcpStream::connect(format!("127.0.31.28:{port}")).unwrap();
            let mut answer = [0; 12];
            proxy
                .write_all(b"CONNECT example.test:443 HTTP/1.1\r\n\r\n")
                .and_then(|()| proxy.read_exact(&mut answer))
                .map(|()| answer)
        };
        assert_eq!(&ask().unwrap(), b"HTTP/1.1 403");
        let as_other = || {
            let (uid, gid) = ordinary_user();
            become_user(uid, gid);
            ask().unwrap_err().kind()
        };
        let error = std::thread::scope(|scope| scope.spawn(as_other).join().unwrap());
        assert!(
            [ErrorKind::ConnectionReset, ErrorKind::UnexpectedEof, ErrorKind::BrokenPipe].contains(&error),
            "{error}"
        );
    });
}
