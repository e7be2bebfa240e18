//! Secrets that appear, or are saved anew, while a wrapped program runs.

use super::Wrapped;
use crate::harness::*;

const MASK: &str = "Palier hides this file";

#[test]
fn a_secret_is_hidden_however_and_whenever_the_person_saves_it() {
    on_both_tiers(|world| {
        world.profile("hiding", &format!("{SHELL}secrets = [\"*.token\"]"));
        world.sh("echo KEY=first-hidden > .env; mkdir api");
        let agent = Wrapped::start(world, &["--agent", "hiding"]);
        assert_has(&agent.run("cat .env"), MASK);
        world.sh(
            "echo KEY=renamed-hidden > saved; mv saved .env; echo KEY=new-hidden > api/.env.local; echo hidden > a.token
             printf -- '-----BEGIN PRIVATE KEY-----\\nhidden\\n' > api/deploy; echo open > plain",
        );
        assert_eq!(agent.run("cat plain"), "open\n");
        for path in [".env", "api/.env.local", "a.token", "api/deploy"] {
            let seen =
                agent.run(&format!("ln {path} hard; mv {path} moved; ln -sf {path} soft; cat hard moved soft {path}"));
            assert_eq!(seen.matches(MASK).count(), 2, "{path}: {seen}");
            assert!(!seen.contains("hidden\n") && world.read(path).contains("hidden"), "{path}: {seen}");
            assert_has(&agent.run(&format!("echo x > {path}")), "Read-only file system");
        }
        agent.exit();
    });
}

#[test]
fn a_secret_that_the_program_made_is_its_own_until_the_person_fills_it_in() {
    on_both_tiers(|world| {
        let agent = Wrapped::start(world, &[]);
        assert_eq!(agent.run("echo KEY= > .env; echo PORT=1 >> .env; cat .env"), "KEY=\nPORT=1\n");
        world.sh("echo KEY=filled-in >> .env");
        assert_has(&agent.run("cat .env"), MASK);
        agent.exit();
    });
}

#[test]
fn a_program_that_keeps_looking_never_catches_a_secret_as_it_is_saved() {
    on_both_tiers(|world| {
        let agent = Wrapped::start(world, &[]);
        agent.0.types("until [ -e stop ]; do for n in 0 1 2 3; do read -r key < .env.$n && echo \"$key\"; done; done 2> /dev/null | sort -u; echo finished\n");
        for round in 0..40 {
            world.sh(&format!(
                "echo KEY=caught > ../draft; rm -f .env.{}; mv ../draft .env.{}",
                (round + 2) % 4,
                round % 4
            ));
        }
        world.write("stop", "");
        let seen = agent.0.sees("finished");
        assert!(seen.contains(MASK) && !seen.contains("caught"), "{seen}");
        agent.exit();
    });
}
