//! The workspace's secrets.

use serde_json::json;

use crate::harness::*;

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
