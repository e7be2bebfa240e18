//! Modes, owners, times and attributes of files that a command may not write.

use std::os::unix::fs::MetadataExt;

use crate::harness::*;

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
