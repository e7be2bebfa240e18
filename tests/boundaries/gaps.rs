//! What a session says that it lacks.

use palier_api::v1::Tier;

use crate::harness::*;

#[test]
fn without_namespaces_the_gaps_are_named_and_strict_refuses() {
    on(&[USER_LANDLOCK], |world| {
        let session = world.open(&format!("{SHELL}hosts = [\"pypi\"]"));
        assert!(!session.has_gap("protected-files"));
        assert_eq!(session.info.enforcement.as_ref().unwrap().tier(), Tier::Landlock);
        for name in ["secrets", "metadata", "loopback", "hosts"] {
            assert!(session.has_gap(name) && session.bash("true").gaps.contains(&name.to_owned()), "{name}");
        }
        assert!(session.info.gaps.iter().all(|gap| gap.remedy.contains("cannot make a user namespace")));

        world.config("strict = true");
        assert_has(world.try_open(world.request(SHELL)).unwrap_err().message(), "secrets");
        assert_eq!(world.open("silent-worker").info.gaps, []);
        world.config("tier = \"namespaces\"");
        assert_has(world.try_open(world.request(SHELL)).unwrap_err().message(), "user namespace");
    });
    on(&[USER_LANDLOCK_UNSUPERVISED], |world| assert!(world.open(SHELL).has_gap("protected-files")));
}
