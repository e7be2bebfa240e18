//! What a failed command is told about credentials and hidden variables.

use crate::harness::*;

#[test]
fn no_hint_advises_exposing_credentials() {
    on_both_tiers(|world| {
        let stores = [
            ".gnupg/pubring.kbx",
            ".ssh/id_ed25519",
            ".aws/config",
            ".config/gh/hosts.yml",
            ".netrc",
            ".docker/config.json",
            "deploy/server.key",
            "store/api-token.txt",
        ];
        let stores = stores.map(|name| world.write(world.home.join(name), "hunter2"));
        world.profile("dev", SHELL);
        let session = world.open("dev");
        for store in stores {
            let by_tilde = format!("~/{}", store.strip_prefix(&world.home).unwrap().display());
            for command in [format!("cat {store:?}"), format!("cat {by_tilde}"), format!("echo >> {store:?}")] {
                let hint = session.bash(&command).message;
                assert!(hint.contains("credentials") && !hint.contains("access ="), "{command}: {hint}");
            }
            let why = world.palier(&["why", "--agent", "dev", "read", store.to_str().unwrap()]).stdout;
            assert!(!String::from_utf8_lossy(&why).contains("read = "), "{store:?}");
        }
        // The directory would be the usual advice, but this one also holds a store.
        let harmless = world.write(world.home.join(".config/colours.toml"), "");
        assert_has(&session.bash(&format!("cat {harmless:?}")).message, &format!("read = [{harmless:?}]"));
    });
}

/// Each command must fail for want of a key, with the advice not to sign.
fn assert_told_not_to_sign(world: &World, commands: &[&str], error: &str) {
    world.sh("git init -q; git config commit.gpgsign true; git config tag.gpgsign true");
    let (session, unsigned) = (world.open(SHELL), "git -c commit.gpgsign=false -c tag.gpgsign=false");
    session.run(&format!("{unsigned} commit --allow-empty -m x && {unsigned} tag -m x v1"));
    for command in commands {
        let reply = session.fails(command, error);
        assert_has(&reply.message, unsigned);
        assert!(!reply.message.contains("access =") && !reply.message.contains(".gnupg"), "{reply:#?}");
    }
    assert_eq!(world.sh("git rev-list --count HEAD; git tag"), "1\nv1\n");
}

#[test]
fn a_repository_that_signs_is_told_how_to_go_on() {
    on_both_tiers(|world| assert_told_not_to_sign(world, &["git commit --allow-empty -m x", "git tag -m x v2"], "gpg"));
}

#[test]
#[ignore = "make e2e"]
fn a_repository_that_signs_with_ssh_is_told_how_to_go_on() {
    on_both_tiers(|world| {
        let key = world.write(world.home.join(".ssh/id_ed25519.pub"), "");
        let commit = format!("git -c gpg.format=ssh -c user.signingkey={key:?} commit --allow-empty -m x");
        assert_told_not_to_sign(world, &[&commit], "Couldn't load public key");
    });
}

#[test]
fn a_program_that_misses_a_hidden_variable_is_pointed_to_env_from() {
    as_user(|world| {
        let session = world.open(SHELL);
        let serve = "set -a; . ./.env; : ${DATABASE_URL:?}";
        assert_eq!(session.fails(": ${DATABASE_URL:?}", "DATABASE_URL").message, "");
        world.write(".env", "DATABASE_URL=hunter2\n");
        let advice = "env_from = { \".env\" = [\"DATABASE_URL\"] }";
        assert_has(&session.fails(serve, "DATABASE_URL").message, advice);
        world.open(&format!("{SHELL}{advice}")).run(serve);

        for (error, name) in [
            ("KeyError: 'PORT'", Some("PORT")),
            ("error: Environment variable not found: DATABASE_URL.", Some("DATABASE_URL")),
            ("ImproperlyConfigured: The SECRET_KEY setting must not be empty.", Some("SECRET_KEY")),
            ("key not found: API_KEY (KeyError)", Some("API_KEY")),
            ("ERROR: STRIPE_KEY is required", Some("STRIPE_KEY")),
            ("called Result::unwrap() on an Err value: NotPresent", Some("NAME")),
            ("1 validation error for Settings", Some("NAME")),
            ("KeyError: 'colour'", None),
            ("Error [ERR_MODULE_NOT_FOUND]: package not found", None),
            ("undefined reference to MAX_SIZE", None),
            ("2 tests failed", None),
        ] {
            let hint = session.bash(&format!("echo {error:?} >&2; false")).message;
            assert_eq!(hint.split("= [\"").nth(1).and_then(|rest| rest.split('"').next()), name, "{error}");
        }
        assert_eq!(session.bash("echo 'API_KEY is not set' >&2").message, "");
    });
}

#[test]
fn a_person_is_told_of_options_that_work_and_not_of_a_tools_arguments() {
    on_both_tiers(|world| {
        world.profile("dev", SHELL);
        let (dir, file) = (world.home.join("docs"), world.write(world.home.join("docs/a"), "text\n"));
        let run = |options: &[&str], command: &str| {
            world.palier(&[&["run", "--agent", "dev"], options, &["--", command]].concat())
        };
        let told = |options, command: &str| String::from_utf8(run(options, command).stderr).unwrap();
        let read = format!("cat {file:?}");
        for (options, command, advice) in [
            (&[][..], &*read, &*format!("Pass --allow-read {dir:?}")),
            (&["--timeout", "1"], "sleep 600", "Raise --timeout"),
            (&[], "echo a > .envrc", "Held for your approval"),
            (&[], "cat ~/.ssh/id_rsa", "do this step outside Palier"),
        ] {
            let told = told(options, command);
            assert!(told.contains(advice) && !told.contains("access =") && !told.contains("the user to"), "{told}");
        }
        assert_eq!(run(&["--allow-read", dir.to_str().unwrap()], &read).stdout, b"text\n");
        let server = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
        let connect = format!(": < /dev/tcp/127.0.0.1/{}", server.local_addr().unwrap().port());
        assert_has(&told(&[], &connect), "Pass --allow-host");
    });
}
