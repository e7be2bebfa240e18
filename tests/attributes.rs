//! Extended attributes, which Landlock does not see.

use rustix::fs::getxattr;

use crate::harness::*;

#[test]
fn attributes_outside_are_unchanged_or_the_gap_is_named() {
    everywhere(|world| {
        let [inside, outside] = [&world.workspace, &world.outside].map(|dir| world.write(dir.join("file"), ""));
        let session = world.open(&format!("{SHELL}read = [{:?}]", world.outside));
        let is_settable = |file: &std::path::Path| {
            let call = format!("syscall({}, @ARGV, 1, 0) == 0 or die $!", libc::SYS_setxattr);
            session.bash(&format!("perl -e '{call}' {file:?} user.mark x"));
            getxattr(file, "user.mark", &mut [0; 1]).is_ok()
        };
        assert!(is_settable(&inside));
        assert_eq!(is_settable(&outside), session.has_gap("metadata"));
    });
}
