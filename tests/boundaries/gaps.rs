//! What a session says that it lacks.

use std::net::TcpListener;

use palier_api::v1::Tier;

use super::probe::{self, *};
use crate::harness::*;

fn names(session: &Session<'_>) -> Vec<String> {
    let mut names = Vec::from_iter(session.info.gaps.iter().map(|gap| gap.name.clone()));
    assert_eq!(session.bash("true").gaps, names);
    names.sort();
    names
}

#[test]
fn without_namespaces_the_gaps_are_named_and_strict_refuses() {
    on(&[USER_LANDLOCK, ROOT_LANDLOCK, USER_LANDLOCK_OLD], |world| {
        let session = world.open(&format!("{SHELL}hosts = [\"pypi\"]"));
        assert_eq!(session.info.enforcement.as_ref().unwrap().tier(), Tier::Landlock);
        let has_datagrams = session.info.enforcement.as_ref().unwrap().landlock_abi >= 9;
        assert_eq!(names(&session), ["datagrams", "processes", "shared-ports"][usize::from(has_datagrams)..]);
        assert!(session.info.gaps.iter().all(|gap| gap.remedy.contains("cannot make a user namespace")));

        world.config("strict = true");
        assert_has(world.try_open(world.request(SHELL)).unwrap_err().message(), "processes");
        assert_eq!(world.open("silent-worker").info.gaps, []);
        world.config("tier = \"namespaces\"");
        assert_has(world.try_open(world.request(SHELL)).unwrap_err().message(), "user namespace");
    });
}

#[test]
fn with_neither_namespaces_nor_a_supervisor_each_gap_is_named_and_is_real() {
    on(&[USER_LANDLOCK_UNSUPERVISED, Setup { abi: Some(2), ..USER_LANDLOCK_UNSUPERVISED }], |world| {
        probe::install(world);
        world.write(".env", "KEY=hunter2\n");
        let (listener, bystander) = (TcpListener::bind("127.0.0.1:0").unwrap(), Bystander::start(world));
        let address = listener.local_addr().unwrap();
        let session = world.open(&format!("{SHELL}hosts = [\"localhost:{}\"]", address.port()));
        let abi = session.info.enforcement.as_ref().unwrap().landlock_abi;
        let mut expected = vec![
            "hosts",
            "loopback",
            "metadata",
            "processes",
            "protected-files",
            "secrets",
            "shared-scratch",
            "supervisor",
        ];
        expected
            .extend([(6, "signals"), (9, "unix-sockets")].iter().filter(|(from, _)| abi < *from).map(|(_, name)| name));
        expected.sort();
        assert_eq!(names(&session), expected);

        expect(&session, "read", ".env", "KEY=hunter2");
        expect(&session, "connect serve sendto", address, EPERM);
        assert!(!was_reached(&listener));
        expect(&session, "serve", "$TMPDIR/s", if abi < 9 { EPERM } else { OK });
        expect(&session, "kill", bystander.id(), if abi < 6 { OK } else { EPERM });
        assert_eq!(bystander.was_signalled(), abi < 6);
        expect(&session, "terminal", "-", "Permission denied");
        session.fails("ls /tmp", "Permission denied");
        session.fails("ls /dev/shm", "Permission denied");

        world.config("strict = true");
        assert_has(world.try_open(world.request(SHELL)).unwrap_err().message(), "secrets");
    });
}
