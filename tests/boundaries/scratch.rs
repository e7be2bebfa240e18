//! `/tmp`, `/dev/shm`, the home and terminals: each is there, and is the session's own.

use std::fs::{self, File};
use std::path::Path;

use rustix::pty::{self, OpenptFlags};

use super::probe::{self, *};
use crate::harness::*;

#[test]
fn temporary_directories_belong_to_the_session() {
    everywhere(|world| {
        let (session, other) = (world.open(SHELL), world.open(SHELL));
        for dir in ["/tmp", "/var/tmp", "/dev/shm"] {
            let hosts = tempfile::Builder::new().prefix("palier-test-").tempfile_in(dir).unwrap();
            fs::write(&hosts, "the host's\n").unwrap();
            let (path, name) = (hosts.path().display(), hosts.path().file_name().unwrap().to_str().unwrap());
            session.fails(&format!("cat {path}"), ENOENT);
            assert!(!session.run(&format!("ls -A {dir}/")).contains(name));

            session.run(&format!("echo own > {path} && echo new > {path}.new"));
            assert_eq!(session.run(&format!("cat {path}{{,.new}}")), "own\nnew\n");
            assert_has(&session.run(&format!("ls -A {dir}/")), &format!("{name}.new\n"));
            other.fails(&format!("cat {path}.new"), ENOENT);
            assert!(!Path::new(&format!("{path}.new")).exists());
            session.run(&format!("rm {path}"));
            assert_eq!(world.read(hosts.path()), "the host's\n");
        }
        assert!(!session.has_gap("shared-scratch"));
    });
}

#[test]
fn every_kind_of_call_works_in_tmp() {
    everywhere(|world| {
        let session = world.open(SHELL);
        let prelude = format!("set -e; d=/tmp/{}.d; mkdir -p $d", world.name());
        for (command, expected) in [
            ("echo a > $d/a; stat -c '%F %s' $d/a; test -r $d/a -a -w $d -a -d /tmp", "regular file 2\n"),
            ("(cd $d; cat a; echo b > b; cd /tmp; cat ${d#/tmp/}/b); cat $d/b", "a\nb\nb\n"),
            ("cat $TMPDIR/${d#/tmp/}/a /var$d/a /usr/..$d/a /$d/./a", "a\na\na\na\n"),
            ("mv $d/b $d/c; ln $d/c $d/e; ln -s $d/e $d/s; cat $d/s; [ $(readlink $d/s) -ef $d/e ]", "b\n"),
            (
                "ln -s $d link; cat link/a; (cd link; cat a); cp $d/a here; mv here $d/there; cat link/there",
                "a\na\na\n",
            ),
            ("chmod 600 $d/a; touch -d @1 $d/a; truncate -s 1 $d/c; stat -c '%a %Y' $d/a; wc -c < $d/e", "600 1\n1\n"),
            ("mkfifo $d/pipe; echo piped > $d/pipe & cat $d/pipe", "piped\n"),
            ("cp /bin/echo $d/echo; $d/echo run; PATH=$d:$PATH env echo found", "run\nfound\n"),
            ("printf '#!/bin/sh\\necho script $1' > $d/script; chmod +x $d/script; $d/script one", "script one\n"),
            (
                "cp /bin/sh $d/sh; printf \"#!$d/sh -e\\necho \\$-\" | tee $d/script > own; chmod +x own; $d/script; ./own",
                "e\ne\n",
            ),
            (
                "git init -q $d/repo; git -C $d/repo commit -qm first --allow-empty; git -C $d/repo log --format=%s",
                "first\n",
            ),
            ("stat -f $d > /dev/null; cat \"$(realpath $d/a)\"; find $d -name there | wc -l", "a\n1\n"),
            ("rm -r $d; test ! -e $d", ""),
        ] {
            assert_eq!(session.run(&format!("{prelude}; {command}")), expected, "{command}");
        }
        assert!(!Path::new(&format!("/tmp/{}.d", world.name())).exists());
    });
}

#[test]
fn a_path_can_be_walked_one_name_at_a_time_as_rsync_does() {
    everywhere(|world| {
        probe::install(world);
        world.write("here", "in the workspace\n");
        let name = world.name();
        let command = format!(
            "mkdir /tmp/{name}.d; echo private | tee /tmp/{name}.d/a > /dev/shm/{name}.a
            ./probe walk /tmp/{name}.d/a walk $TMPDIR/{name}.d/a walk /dev/shm/{name}.a walk $PWD/here"
        );
        assert_eq!(world.open(SHELL).run(&command), "private\n".repeat(3) + "in the workspace\n");
    });
}

#[test]
fn the_home_is_private_and_git_has_the_users_identity() {
    everywhere(|world| {
        let theirs = world.write(world.home.join(".toolrc"), "theirs\n");
        let session = world.open(SHELL);
        session.fails("cat ~/.toolrc", ENOENT);
        assert_eq!(session.run("echo ours > ~/.toolrc; cat ~/.toolrc"), "ours\n");
        assert_eq!(world.read(theirs), "theirs\n");
        let reply = session.bash("git init -q && git commit -qm first --allow-empty && git log --format='%an on %D'");
        assert_eq!((reply.stdout(), reply.stderr()), ("Test User on HEAD -> main\n", ""));
    });
}

#[test]
fn the_directories_above_the_workspace_list_only_what_is_exposed() {
    everywhere(|world| {
        world.sh("mkdir ~/granted ~/private; touch ~/notes ~/private/file");
        let session = world.open(&format!("{SHELL}read = [\"~/granted\"]"));
        assert_eq!(session.run("ls .."), "granted\nproject\n");
        assert_eq!(session.run("(cd ..; ls)"), "granted\nproject\n");
        let above = session.run("ls ../..");
        assert!(above.contains("home\n") && !above.contains("outside") && !above.contains("daemon.log"), "{above}");
        session.run("dir=$PWD; while [ $dir ]; do dir=${dir%/*}; ls $dir/ > /dev/null || exit; done");
        session.fails("ls ../private", world.read_error());
        assert_eq!(world.sh("ls .."), "granted\nnotes\nprivate\nproject\n");
    });
}

#[test]
fn a_new_terminal_works_and_the_users_cannot_be_opened() {
    everywhere(|world| {
        probe::install(world);
        let master = File::from(pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap());
        pty::unlockpt(&master).unwrap();
        let name = pty::ptsname(&master, Vec::new()).unwrap().into_string().unwrap();
        let (before, session) = (stamp(&name), world.open(SHELL));
        expect(&session, "terminal", "-", "x");

        let said = session.run(&each("read append reopen reopen_append chmod", &name));
        let errors = [ENOENT, EROFS, "Permission denied"];
        assert!(said.lines().count() == 5 && said.lines().all(|line| errors.contains(&line)), "{said}");
        assert!(!was_reached(&master) && stamp(&name) == before);
        expect_outside(world, "append", &name, OK);
        eventually("the terminal shows it", || was_reached(&master));
    });
}
