//! Mirroring the user's caches.

use std::fs;
use std::time::{Duration, SystemTime};

use palier_toolchains::{mirror_caches, prepare};

use crate::User;

const CRATE: &str = ".cargo/registry/cache/r/a-1.crate";
const INDEX: &str = ".cargo/registry/index/r/.cache/a";

fn rustacean() -> User {
    let user = User::new();
    user.write(CRATE, "crate");
    user.write(INDEX, "index");
    user.write(".npm/_cacache/index-v5/x", "");
    user.write(".npm/_logs/x", "");
    user.write("code/app/backend/Cargo.toml", "");
    user
}

#[test]
fn only_the_caches_that_the_workspace_suggests_are_mirrored() {
    let user = rustacean();
    let private = user.at(User::PRIVATE);
    let plan = user.plan();
    mirror_caches(&plan, &[private.join(".cargo/registry")]).unwrap();
    assert!(!private.join(CRATE).exists());

    mirror_caches(&plan, &[]).unwrap();
    assert_eq!(fs::read_link(private.join(CRATE)).unwrap(), user.at(CRATE));
    assert!(fs::symlink_metadata(private.join(INDEX)).unwrap().is_file());
    assert!(!private.join(".npm").exists());
    assert_eq!(user.readable(&[".npm/_cacache/index-v5/x", ".npm/_logs/x"]), [".npm/_cacache/index-v5/x"]);
}

#[test]
fn a_commands_changes_last_until_the_user_has_newer_ones() {
    let user = rustacean();
    let (theirs, ours) = (user.at(INDEX), user.at(User::PRIVATE).join(INDEX));
    let hour = Duration::from_secs(3600);
    mirror_caches(&user.plan(), &[]).unwrap();
    fs::write(&ours, "updated").unwrap();
    for (changed, expected) in [(SystemTime::now() - hour, "updated"), (SystemTime::now() + hour, "index")] {
        fs::File::open(&theirs).unwrap().set_modified(changed).unwrap();
        mirror_caches(&user.plan(), &[]).unwrap();
        assert_eq!(fs::read_to_string(&ours).unwrap(), expected);
    }
}

#[test]
fn what_an_agent_left_behind_neither_blocks_nor_stops_the_rest() {
    let user = rustacean();
    let private = user.at(User::PRIVATE);
    fs::create_dir(private.join(".cargo")).unwrap();
    nix::unistd::mkfifo(&private.join(".cargo/config.toml"), nix::sys::stat::Mode::S_IRWXU).unwrap();
    fs::write(private.join("go"), "").unwrap();
    assert!(prepare(&user.plan(), &[]).is_err());
    mirror_caches(&user.plan(), &[]).unwrap();
    assert!(private.join(".cargo/config.toml").is_file() && private.join(CRATE).is_file());
}

#[test]
fn pre_commits_clones_are_shared_unless_a_url_holds_a_credential() {
    let user = User::new();
    let files = [".cache/pre-commit/repo1/hook", ".cache/pre-commit/patch1"];
    files.iter().chain(&["code/app/.pre-commit-config.yaml"]).for_each(|name| user.write(name, ""));
    user.write(".cache/pre-commit/db.db", "https://forge.test/hooks");
    assert_eq!(user.readable(&files), files[..1]);
    user.write(".cache/pre-commit/db.db", "https://me:hunter2@forge.test/hooks");
    assert_eq!(user.readable(&files), [""; 0]);
    assert!(user.plan().warnings[0].contains("credential"));
}
