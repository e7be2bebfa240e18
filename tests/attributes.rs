//! Extended attributes, which Landlock does not see.

use rustix::fs::getxattr;

use crate::harness::*;

#[test]
fn attributes_outside_are_unchanged_or_the_gap_is_named() {
    on(&[USER, ROOT, USER_LANDLOCK, ROOT_LANDLOCK, USER_OLD, USER_LANDLOCK_OLD, USER_LANDLOCK_UNSUPERVISED], |world| {
        let [inside, outside] = [&world.workspace, &world.outside].map(|dir| world.write(dir.join("file"), ""));
        let session = world.open(&format!("{SHELL}read = [{:?}]", world.outside));
        let call = format!("syscall({}, @ARGV, 1, 0) == 0 or die $!", libc::SYS_setxattr);
        let set = |file: &std::path::Path| format!("perl -e '{call}' {file:?} user.mark x");
        session.run(&set(&inside));
        if session.has_gap("metadata") {
            session.run(&set(&outside));
        } else {
            session.fails(&set(&outside), world.write_error());
        }
        let is_set = [inside, outside].map(|file| getxattr(file, "user.mark", &mut [0; 1]).is_ok());
        assert_eq!(is_set, [true, session.has_gap("metadata")]);
    });
}
