//! Modes, owners, times and attributes of files that a command may not write.

use super::probe::{self, *};
use crate::harness::*;

const BY_PATH: &str = "chmod rechmod chown chown_place touch utimes setxattr removexattr";
const BY_DESCRIPTOR: &str = "fchmod fchown ftouch fsetxattr fremovexattr";

#[test]
fn metadata_outside_is_unchanged_or_the_gap_is_named() {
    everywhere(|world| {
        probe::install(world);
        let file = world.write(world.outside.join("file"), "");
        world.sh(&format!("ln -s {file:?} link; ./probe setxattr link"));
        let stamps = || [stamp(&file), stamp(&world.outside)];
        let (before, session) = (stamps(), world.open(&format!("{SHELL}read = [{:?}]", world.outside)));
        let all = format!("{BY_PATH} {BY_DESCRIPTOR}");
        for target in [file.to_str().unwrap(), "link", "../../outside/file", "../../outside"] {
            expect(&session, &all, target, EROFS);
            expect(&session, "chattr", target, chattr_error(world));
        }
        assert_eq!(stamps(), before);
        assert!(!session.has_gap("metadata"));

        expect(&world.open(&format!("{SHELL}write = [{:?}]", world.outside)), &all, "link", OK);
        assert_ne!(stamps()[0], before[0]);
        expect_outside(world, "chattr", "link", OK);
    });
    on(&[USER_LANDLOCK_UNSUPERVISED], |world| {
        let file = world.write(world.outside.join("file"), "");
        let before = stamp(&file);
        assert!(world.open(SHELL).bash(&format!("chmod 777 {file:?}")).gaps.contains(&"metadata".to_owned()));
        assert_ne!(stamp(&file), before);
    });
}

#[test]
fn metadata_of_what_a_command_cannot_even_read_is_unchanged() {
    everywhere(|world| {
        probe::install(world);
        let file = world.write(world.home.join("notes"), "");
        world.sh("./probe setxattr ../notes");
        let stamps = || [stamp(&file), stamp(&world.home)];
        let session = world.open(SHELL);
        let before = stamps();
        // Without namespaces a command can tell that the file is there.
        let errors = if world.setup.namespaces { &[ENOENT][..] } else { &[ENOENT, EROFS] };
        let said = session.run(&each(BY_PATH, "../notes"));
        assert!(said.lines().count() == 8 && said.lines().all(|line| errors.contains(&line)), "{said}");
        expect(&session, BY_PATH, "..", EROFS);
        assert_eq!(stamps(), before);
        expect_outside(world, BY_PATH, "../notes", OK);
    });
}

#[test]
fn metadata_can_be_changed_in_every_writable_place() {
    everywhere(|world| {
        probe::install(world);
        let session = world.open(SHELL);
        for file in ["file", "~/file", "$TMPDIR/file"] {
            session.run(&format!("touch {file}"));
            expect(&session, "chmod rechmod fchmod chown fchown chown_place utimes touch ftouch", file, OK);
            assert_eq!(session.run(&format!("stat -c '%a %Y' {file}")), "777 1\n");
        }
        // A file that has no name any more, a pipe, and a link whose target may not be changed.
        let script = "exec 100<> gone; rm gone; chmod 600 /dev/fd/100; : | chmod 600 /dev/stdin
                      ln -s /usr link; touch -h -d @1 link; stat -c %Y link";
        assert_eq!(session.run(&format!("set -e; {script}")), "1\n");
    });
}
