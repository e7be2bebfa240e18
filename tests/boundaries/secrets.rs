//! The workspace's secrets.

use serde_json::json;

use super::probe::{self, *};
use crate::harness::*;

#[test]
fn a_secret_reads_as_the_mask_by_every_path() {
    everywhere(|world| {
        probe::install(world);
        world.write(world.home.join("docs/readme"), "");
        world.sh("mkdir -p sub/deep; echo KEY=hunter2 | tee .env > sub/.env.local; echo plain | tee file > sub/file.local
                  for name in .env file; do ln $name hard$name.txt; ln -s $name soft$name.txt; ln -s $PWD/$name ~/docs/to$name; done");
        let session = world.open(&format!("{SHELL}read = [\"~/docs\"]"));
        for spelling in [
            "NAME",
            "./sub/deep/../..//NAME",
            "sub/NAME.local",
            "$PWD/NAME",
            "../project/NAME",
            "~/project/NAME",
            "~/docs/toNAME",
            "hardNAME.txt",
            "softNAME.txt",
            "$(ln -s NAME madeNAME.txt; echo madeNAME.txt)",
            "$(ln -s $PWD $TMPDIR/byNAME; echo $TMPDIR/byNAME/NAME)",
            "/proc/self/cwd/NAME",
            "/proc/thread-self/cwd/NAME",
            "/proc/$$/cwd/NAME",
            "/proc/self/root$PWD/NAME",
            "/proc/self/fd/7/NAME",
            "/dev/fd/7/NAME",
        ] {
            for (name, content) in [("file", "plain"), (".env", MASK)] {
                let command =
                    format!("exec 7< .; path={}; {}", spelling.replace("NAME", name), each("read reopen", "$path"));
                assert_eq!(session.run(&command), format!("{content}\n{content}\n"), "{command}");
            }
        }
        assert_eq!(session.run("cp .env copy; cat copy; cat /dev/stdin < .env"), format!("{MASK}\n{MASK}\n"));
        expect_outside(world, "read reopen", ".env", "KEY=hunter2");
    });
}

#[test]
fn no_call_changes_a_secret_or_takes_it_away() {
    everywhere(|world| {
        probe::install(world);
        world.sh("mkdir -p a/b; echo KEY=hunter2 | tee .env > a/b/.env; ln a/b/.env hard; ln -s .env soft");
        let stamps = || [".env", "a/b/.env"].map(|name| stamp(world.workspace.join(name)));
        let (before, session) = (stamps(), world.open(SHELL));
        let writes = "append reopen_append empty chmod fchmod rechmod chown fchown chown_place touch ftouch utimes \
                      setxattr removexattr fsetxattr fremovexattr";
        for secret in [".env", "a/b/.env", "hard", "soft", "/proc/self/cwd/.env"] {
            expect(&session, writes, secret, EROFS);
            expect(&session, "relink", secret, EXDEV);
            expect(&session, "chattr", secret, chattr_error(world));
        }
        for secret in [".env", "a/b/.env", "hard"] {
            expect(&session, "remove rename replace exchange", secret, EBUSY);
            expect(&session, "link", secret, EXDEV);
        }
        for above in ["a", "a/b"] {
            expect(&session, "rename", above, EBUSY);
        }
        session.fails("rm -r a", EBUSY);
        assert_eq!(stamps(), before);

        session.run("echo plain > file; mkdir dir");
        expect(&session, &format!("{writes} relink link exchange replace rename"), "file", OK);
        expect(&session, "remove", "renamed", OK);
        expect(&session, "rename", "dir", OK);
    });
}

#[test]
fn cleaning_a_checkout_and_copying_the_example_leave_the_secret() {
    everywhere(|world| {
        world.sh("git init -q; echo .env > .gitignore; echo KEY= > .env.example; git add .; git commit -qm first
                  mkdir -p build/a local; touch build/a/out local/junk; echo KEY=hunter2 | tee .env > local/.env");
        let session = world.open(SHELL);
        session.fails("git clean -fdx", EBUSY);
        assert!(!world.exists("build") && !world.exists("local/junk"));
        session.fails("cp .env.example .env", EROFS);
        session.fails("cp -f .env.example .env", EBUSY);
        session.fails("sed -i s/Palier/x/ .env", EBUSY);
        assert_eq!([world.read(".env"), world.read("local/.env")], ["KEY=hunter2\n"; 2]);
    });
}

#[test]
fn a_secret_is_hidden_in_the_rest_of_the_checkout() {
    on_both_tiers(|world| {
        probe::install(world);
        world.sh("git init -q; mkdir app; cp probe app; echo KEY=hunter2 > .env; echo plain > file");
        let mut request = world.request(SHELL);
        request.workspace += "/app";
        let session = world.try_open(request).unwrap();
        expect(&session, "read reopen", "../file", "plain");
        expect(&session, "read reopen", "../.env", MASK);
    });
}

#[test]
fn the_first_secret_is_hidden_from_a_session_that_had_none() {
    everywhere(|world| {
        let session = world.open(SHELL);
        session.fails("cat .env", ENOENT);
        world.write(".env", "KEY=hunter2\n");
        assert_eq!(session.run("cat .env"), format!("{MASK}\n"));
    });
}

#[test]
fn secrets_are_hidden_even_when_new_or_replaced() {
    everywhere(|world| {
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
