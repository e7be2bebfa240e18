//! The copies of the user's settings.

use std::fs;

use palier_toolchains::prepare;

use crate::{User, support_text};

#[test]
fn git_gets_its_identity_through_includes_and_no_credential() {
    let user = User::new();
    user.write(
        ".gitconfig",
        r#"[user]
            name = "Zoë \"Z\" O'Neil"
            email = home@example.test
            signingkey = hunter2
        [commit]
            gpgsign
        [http]
            extraHeader = Authorization: hunter2
        [url "https://hunter2@example.test/"]
            insteadOf = https://example.test/
        [alias]
            st = status
            up = !curl -u hunter2
        [core]
            excludesFile = ~/ignored
        [include]
            path = missing
        [includeIf "gitdir:./code/"]
            path = ~/work.gitconfig
        "#,
    );
    user.write("work.gitconfig", "[user]\nemail = work@example.test\n[github]\ntoken = hunter2");
    user.write("ignored", "*.swp\n");
    let plan = user.plan();
    assert!(!support_text(&plan).contains("hunter2"));
    user.install(&plan.files);
    let script = "git config user.email; git init -q; touch a a.swp; git st -s; git add -A; git commit -qm x; \
        git log --format='%an %ae'";
    assert_eq!(user.run(&plan.env, script), "home@example.test\n?? a\nZoë \"Z\" O'Neil work@example.test\n");
}

#[test]
fn a_loop_of_includes_ends() {
    let user = User::new();
    user.write(".gitconfig", "[include]\npath = .gitconfig\npath = .gitconfig");
    assert!(user.plan().files.len() < 40);
}

#[test]
fn the_git_on_the_clients_path_is_never_run() {
    let mut user = User::new();
    user.write(".gitconfig", "[user]\nname = Zoe");
    crate::put(&user.at("bin/git"), format!("#!/bin/sh\n: > {:?}\n", user.at("ran")).as_bytes(), 0o755);
    user.set("PATH", "~/bin:/usr/bin:/bin");
    assert!(support_text(&user.plan()).contains("Zoe"));
    assert!(!user.at("ran").exists());
    user.run(&user.plan().env, "git");
    assert!(user.at("ran").exists());
}

#[test]
fn settings_in_an_earlier_workspace_expose_nothing() {
    let user = User::new();
    user.write("diary", "hunter2");
    user.write("dotfiles/git", "[http]\nsslCAInfo = ~/diary\n[core]\nexcludesFile = ~/diary");
    user.link(".gitconfig", "dotfiles/git");
    assert_eq!(user.readable(&["diary"]), ["diary"]);
    user.was_workspace("dotfiles");
    assert_eq!(user.readable(&["diary"]), [""; 0]);
    assert!(!support_text(&user.plan()).contains("hunter2"));
    assert!(user.plan().warnings[0].contains("not copied"));
}

#[test]
fn npm_and_pip_keep_their_registries_and_lose_their_tokens() {
    let user = User::new();
    user.write(
        ".npmrc",
        "registry=https://n.test/\n@a:registry = https://x:hunter2@a.test/\n//n.test/:_authToken=hunter2",
    );
    user.write(
        ".config/pip/pip.conf",
        "[global]\nextra_index_url =\n  https://x:hunter2@p.test/\n  password = hunter2\nproxy =\n  hunter2\n# hunter2",
    );
    assert_eq!(
        user.run(&user.prepared().env, "cat ~/.npmrc ~/.config/pip/pip.conf"),
        "registry=https://n.test/\n@a:registry=https://a.test/\n[global]\nextra_index_url =\n  https://p.test/\n"
    );
}

#[test]
fn cargo_reads_the_users_config_once_and_never_a_token() {
    let mut user = User::new();
    let copy = |user: &User| {
        prepare(&user.plan(), &[]).unwrap();
        fs::read_to_string(user.at(User::PRIVATE).join(".cargo/config.toml")).unwrap()
    };
    let harmless = "[build]\njobs = 2\n";
    user.write(".cargo/config.toml", harmless);
    assert_eq!((user.readable(&[".cargo/config.toml"]).len(), &*copy(&user)), (1, ""));

    for secret in ["[registry]\ntoken = 'hunter2'", "# token = 'hunter2'", "[env]\nDB = 'pg://a:hunter2@b'"] {
        user.write(".cargo/config.toml", &format!("{harmless}{secret}"));
        assert_eq!(user.readable(&[".cargo/config.toml"]), [""; 0]);
        assert!(copy(&user).contains("jobs = 2") && !copy(&user).contains("hunter2"));
        assert!(user.plan().warnings[0].contains("credentials.toml"));
    }

    user.write("elsewhere/config.toml", "[alias]\nb = 'build'\n");
    user.set("CARGO_HOME", "~/elsewhere");
    assert_eq!(copy(&user), "[alias]\nb = \"build\"\n");
}

#[test]
fn ssh_learns_the_users_hosts_only_with_the_agent() {
    let mut user = User::new();
    user.write(".ssh/known_hosts", "forge.test ssh-ed25519 AAAA\n");
    user.write(".ssh/config", "Host forge\n HostName forge.test\n IdentityFile hunter2\nMatch exec x\n User hunter2\n");
    assert!(!support_text(&user.plan()).contains("forge"));
    user.agent = Some(user.at("agent.sock"));
    let plan = user.plan();
    let text = support_text(&plan);
    assert!(text.contains("Host forge\nHostName forge.test\n") && text.contains("AAAA") && !text.contains("hunter2"));
    assert_eq!(plan.env["SSH_AUTH_SOCK"], user.at("agent.sock"));
}
