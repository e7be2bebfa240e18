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
    let text = support_text(&user.plan());
    assert!(!text.contains("Host forge") && !text.contains("forge.test"));
    user.agent = Some(user.at("agent.sock"));
    let plan = user.plan();
    let text = support_text(&plan);
    assert!(text.contains("Host forge\nHostName forge.test\n") && text.contains("AAAA") && !text.contains("hunter2"));
    assert_eq!(plan.env["SSH_AUTH_SOCK"], user.at("agent.sock"));
}

/// Each file, what it holds, and a part of its copy.
const INDEXES: [(&str, &str, &str); 6] = [
    (
        ".config/uv/uv.toml",
        "publish-token = 'hunter2'\n[[index]]\nurl = 'https://me:hunter2@u.test/é'\nauthenticate = 'always'\n\
         [pip]\nextra-index-url = ['https://hunter2@e.test']\n",
        "url = \"https://u.test/é\"\n\n[pip]\nextra-index-url = [\"https://e.test\"]",
    ),
    (
        ".config/go/env",
        "GOPROXY=https://me:hunter2@g.test,direct\nGOAUTH=echo hunter2\nGOPRIVATE=corp.test/*\n",
        "GOPROXY=https://g.test,direct\nGOPRIVATE=corp.test/*\n",
    ),
    (
        ".yarnrc.yml",
        "npmScopes:\n  corp:\n    npmAuthToken: hunter2\n    npmRegistryServer: https://me:hunter2@y.test\n\
         npmRegistries:\n  //y.test: {npmAuthIdent: hunter2}\n",
        "  corp:\n    npmRegistryServer: \"https://y.test\"\n",
    ),
    (
        ".m2/settings.xml",
        "<?xml version='1.0'?>\n<settings xmlns='http://maven.apache.org/SETTINGS/1.2.0'>\n<!-- hunter2 -->\n\
         <servers><server><id>a</id><password>hunter2</password></server></servers>\n\
         <profiles><profile><properties><nexus>https://me:hunter2@m.test</nexus><sonar>hunter2</sonar></properties>\n\
         <repositories><repository><url>${nexus}/?a&amp;b</url></repository></repositories></profile></profiles>\n\
         </settings>\n",
        "<properties><nexus>https://m.test</nexus></properties><repositories><repository><url>${nexus}/?a&amp;b</url>",
    ),
    (".npmrc", "registry=https://me:hunter2@n.test/\n_auth=hunter2\n", "registry=https://n.test/\n"),
    (
        ".config/pip/pip.conf",
        "[global]\nindex-url = https://hunter2@p.test\n",
        "[global]\nindex-url = https://p.test\n",
    ),
];

#[test]
fn private_indexes_are_copied_without_credentials_however_the_file_was_saved() {
    for (name, text, expected) in INDEXES {
        for saved in [text.to_owned(), format!("\u{feff}{}", text.replace('\n', "\r\n")), text.trim_end().to_owned()] {
            let user = User::new();
            user.write(name, &saved);
            let plan = user.prepared();
            let copy = fs::read_to_string(user.at(User::PRIVATE).join(name)).unwrap();
            assert!(copy.contains(expected) && !copy.contains("hunter2"), "{saved:?}\n{copy}");
            assert_eq!((user.readable(&[name]).len(), plan.warnings.len()), (0, 0), "{name}");
        }
    }
}

#[test]
fn a_file_that_cannot_be_parsed_is_named_and_not_quoted() {
    for name in [".config/uv/uv.toml", ".yarnrc.yml", ".m2/settings.xml"] {
        let user = User::new();
        user.write(name, "a: [hunter2");
        let warnings = user.plan().warnings.concat();
        assert!(warnings.contains(name) && warnings.contains("not valid") && !warnings.contains("hunter2"), "{name}");
    }
}
