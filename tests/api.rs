//! The gRPC API.

use crate::harness::*;

#[test]
fn a_command_runs() {
    everywhere(|world| {
        world.sh("git init -q; echo A=1 > .env");
        let session = world.open(SHELL);
        assert_eq!(session.run("echo hi; git status -s"), "hi\n?? .env\n");
    });
}
