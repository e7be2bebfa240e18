//! The commands' home.

use palier_toolchains::prepare;

use crate::User;

#[test]
fn a_grant_takes_its_place_in_the_home_and_gives_it_back() {
    let mut user = User::new();
    user.write("docs/a/notes", "theirs\n");
    user.run(&user.prepared().env, "mkdir -p ~/docs/a; echo ours > ~/docs/a/notes");
    user.granted = vec![user.at("docs/a")];
    let granted = user.prepared();
    assert_eq!(user.run(&granted.env, "cat ~/docs/a/notes"), "theirs\n");

    user.granted.clear();
    prepare(&user.plan(), &Vec::from_iter(granted.links.into_iter().map(|link| link.name))).unwrap();
    assert_eq!(user.run(&user.plan().env, "cat ~/docs/a/notes; ls ~/docs"), "ours\na\n");
}

#[test]
fn the_users_programs_are_linked_beside_those_that_commands_install() {
    let mut user = User::new();
    user.program(".local/bin/theirs");
    user.write(".local/lib/python3.12/site-packages/theirs.py", "");
    user.write(".config/app/rc", "");
    user.set("PATH", "~/.local/bin:/usr/bin:/bin");
    user.granted = vec![user.at(".config")];
    let script = "cd; touch .local/bin/ours .local/lib/python3.12/site-packages/ours.py .config/ours
        ls .local/bin .config/app";
    assert_eq!(user.run(&user.prepared().env, script), ".config/app:\nrc\n\n.local/bin:\nours\ntheirs\n");
    let ours = [".local/bin/ours", ".local/lib/python3.12/site-packages/ours.py", ".config/ours"];
    assert!(ours.iter().all(|name| !user.at(name).exists()));
}

#[test]
fn a_commands_settings_last_until_the_user_changes_theirs() {
    let user = User::new();
    user.write(".npmrc", "fund=false");
    user.run(&user.prepared().env, "echo color=false >> ~/.npmrc");
    assert_eq!(user.run(&user.prepared().env, "cat ~/.npmrc"), "fund=false\ncolor=false\n");
    user.write(".npmrc", "");
    assert_eq!(user.run(&user.prepared().env, "cat ~/.npmrc"), "");
}

#[test]
fn what_was_installed_in_the_older_layout_still_runs() {
    let user = User::new();
    let old = user.at(User::PRIVATE);
    user.write(&format!("{}/cargo/config.toml", User::PRIVATE), "");
    for name in ["share/pipx/tool", "share/maven/repository/a", "cache/npm/b", "lib/c", "go/d"] {
        user.write(&format!("{}/{name}", User::PRIVATE), "found\n");
    }
    crate::put(&old.join("bin/tool"), format!("#!/bin/sh\ncat {old:?}/share/pipx/tool").as_bytes(), 0o755);
    for _ in 0..2 {
        let script = "tool; cd; cat .m2/repository/a .npm/b .local/lib/c go/d";
        assert_eq!(user.run(&user.prepared().env, script), "found\n".repeat(5));
    }
}
