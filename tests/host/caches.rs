//! The overlays on package caches, while several sessions and the user all add to them.

use std::collections::BTreeSet;

use crate::harness::*;

const CACHE: &str = "~/.cargo/registry/cache";

#[test]
fn sessions_write_to_layers_of_their_own_and_see_each_others_additions() {
    with_namespaces(|world| {
        world.sh(&format!("mkdir -p {CACHE}; echo user > {CACHE}/users"));
        let sessions = Vec::from_iter((0..5).map(|_| world.open(SHELL)));
        for (number, session) in sessions.iter().enumerate() {
            session.run(&format!("echo {number} > {CACHE}/added-{number}"));
        }
        let layers = world.sh("find ~/.local/state/palier -name work -prune -o -name 'added-*' -printf '%h\\n'");
        assert_eq!(BTreeSet::from_iter(layers.lines()).len(), 5, "{layers}");
        assert_eq!(world.sh(&format!("ls {CACHE}")), "users\n");

        // The fifth had no lasting layer left.
        let lasting = "0\n1\n2\n3\nuser\n";
        eventually("the first sees the others' files", || sessions[0].run(&format!("cat {CACHE}/*")) == lasting);
        sessions.iter().for_each(|session| drop(session.close()));
        assert_eq!(world.open(SHELL).run(&format!("cat {CACHE}/*")), lasting);
    });
}

#[test]
fn a_later_command_sees_what_the_user_has_done_to_a_cache() {
    with_namespaces(|world| {
        world.sh(&format!("mkdir -p {CACHE}; cd {CACHE}; echo old | tee replaced removed"));
        let session = world.open(SHELL);
        let look = || session.bash(&format!("cd {CACHE}; cat fetched replaced removed")).stdout().to_owned();
        assert_eq!(look(), "old\nold\n");
        world.sh(&format!("cd {CACHE}; echo fetched > fetched; echo new > new; mv new replaced; rm removed"));
        // The launcher may not yet have got to the first command's end.
        eventually("the overlay shows the changes", || look() == "fetched\nnew\n");
    });
}
