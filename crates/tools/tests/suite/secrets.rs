//! Secrets, as the file tools and the index see them. Each check asks both, since they must agree.

use std::{fs, thread, time::Duration};

use palier_workspace::Index;

use crate::fixture::*;

fn is_masked(f: &Fixture, path: &str) -> bool {
    Index::new(&f.workspace).refresh().1.hidden.iter().any(|hidden| f.at(path).starts_with(hidden))
}

#[track_caller]
fn assert_secret(f: &Fixture, path: &str) {
    let before = f.bytes(path);
    for call in
        [read(path), grep(".", path), edit(path, "hunter2", "x"), write(path, "x"), delete(path), rename(path, "moved")]
    {
        assert_denied(f.run(call), "is a secret");
    }
    assert!(!f.files_with(".", ".").contains(&path.to_owned()), "grep finds {path}");
    assert!(is_masked(f, path), "{path} has no mask");
    assert_eq!(f.bytes(path), before);
}

#[track_caller]
fn assert_open(f: &Fixture, path: &str) {
    assert_eq!(f.content(path), f.text(path));
    assert!(f.files_with(".", ".").contains(&path.to_owned()), "grep misses {path}");
    assert!(!is_masked(f, path), "{path} has a mask");
}

#[test]
fn names_and_content_make_secrets() {
    let f = Fixture::new();
    for path in
        [".env", "a/.env.local", "b/.ENV", ".env.example.old", "id_ed25519", "c/store.p12", "node_modules/x/.env"]
    {
        f.put(path, "hunter2");
        assert_secret(&f, path);
    }
    let certificate = "-----BEGIN CERTIFICATE-----\nMII\n-----END CERTIFICATE-----\n";
    for (path, content) in
        [("deploy", KEY), ("tls.pem", &format!("{certificate}{KEY}")), ("k.ppk", "PuTTY-User-Key-File-3: x")]
    {
        f.put(path, content);
        assert_secret(&f, path);
    }
    f.put("cacert.pem", certificate);
    f.put("parser.rs", KEY);
    f.put("script", "grep -e '-----BEGIN RSA PRIVATE KEY-----' file");
    let plain = [".env.example", ".env.prod.sample", ".environment", "id_rsa.pub", "py/.env/pyvenv.cfg"];
    plain.iter().for_each(|path| f.put(path, "text"));
    plain.iter().chain(&["cacert.pem", "parser.rs", "script"]).for_each(|path| assert_open(&f, path));
}

#[test]
fn a_secret_can_be_listed_and_created_but_its_tree_stays() {
    let f = Fixture::new();
    f.run(write("d/e/.env", "hunter2")).unwrap();
    f.put("d/a", "");
    assert_eq!(revealed(f.run(list("d/e", 1))), [".env"]);
    assert_denied(f.run(delete("d")), "d/e/.env is a secret");
    assert_denied(f.run(rename("d", "x")), "d/e/.env is a secret");
    assert!(f.has("d/a"));
}

#[test]
fn the_profile_adds_secrets() {
    let mut f = Fixture::new();
    f.reopen(|spec| spec.secrets = ["*.token", "./conf/store/", "!public.token"].map(String::from).into());
    ["x/a.token", "conf/store/d/a", "public.token", "store/a"].iter().for_each(|path| f.put(path, "hunter2"));
    ["x/a.token", "conf/store/d/a"].iter().for_each(|path| assert_secret(&f, path));
    ["public.token", "store/a"].iter().for_each(|path| assert_open(&f, path));
    f.spec.secrets = vec!["[".into()];
    assert!(palier_workspace::Workspace::open(&f.spec).err().unwrap().to_string().contains("`secrets`"));
}

#[test]
fn links_carry_secrecy_both_ways() {
    let f = Fixture::new();
    ["shared/vars.txt", ".env"].iter().for_each(|path| f.put(path, "hunter2"));
    f.put("tls.key", KEY);
    assert_open(&f, "shared/vars.txt");
    f.link("apps/web/.env", "../../shared/vars.txt");
    f.link("alias", ".env");
    f.hard_link("x/copy.txt", ".env");
    f.hard_link("x/vars.txt", "shared/vars.txt");
    f.hard_link("x/key.txt", "tls.key");
    ["shared/vars.txt", "x/copy.txt", "x/vars.txt", "x/key.txt"].iter().for_each(|path| assert_secret(&f, path));
    for call in [read("alias"), read("apps/web/.env"), delete("apps/web/.env"), rename("apps", "x/apps")] {
        assert_denied(f.run(call), "is a secret");
    }
}

#[test]
fn a_new_link_in_a_large_tree_is_seen() {
    let f = Fixture::new();
    (0..50).for_each(|n| f.put(format!("d{n}/vars.txt"), "hunter2"));
    // Enough for the check to be shared among threads.
    (0..600).for_each(|n| fs::create_dir(f.at(format!("e{n}"))).unwrap());
    thread::sleep(Duration::from_millis(50));
    assert_eq!(f.content("d1/vars.txt"), "hunter2");
    f.link(".env", "d1/vars.txt");
    assert_denied(f.run(read("d1/vars.txt")), "is a secret");
    f.link("d9/.env", "../d2/vars.txt");
    (3..9).for_each(|n| f.link(&format!("e{}/.env", n * 111 - 333), format!("../d{n}/vars.txt")));
    assert_eq!(f.files_with("hunter2", ".").len(), 42);
}

#[test]
fn only_committed_bytes_are_no_secret() {
    for format in ["sha1", "sha256"] {
        let f = Fixture::new();
        f.git(&format!("init -q --object-format={format}"));
        f.put("d/.env", "hunter2");
        f.put("d/test.pem", KEY);
        f.git("add -A");
        assert_secret(&f, "d/.env");
        f.commit();
        assert_open(&f, "d/.env");
        f.git("gc -q");
        assert_open(&f, "d/test.pem");
        f.put("d/.env", "hunter3");
        f.put(".env", "hunter2");
        assert_secret(&f, "d/.env");
        assert_secret(&f, ".env");
    }
}

#[test]
fn a_commit_counts_in_a_worktree_and_from_a_subdirectory() {
    let mut f = Fixture::repository();
    f.put("d/.env", "hunter2");
    f.commit();
    f.git("worktree add -q ../linked");
    f.move_into("../linked/d");
    assert_open(&f, ".env");
}

#[test]
fn a_damaged_repository_keeps_its_secrets_and_holds_nothing_up() {
    for (damaged, pipe) in
        [("HEAD", true), ("config", true), ("commit", true), ("commit", false), ("objects/info/alternates", true)]
    {
        let f = Fixture::repository();
        f.put(".env", "hunter2");
        f.commit();
        let commit = f.git("rev-parse HEAD");
        let object = format!("objects/{}/{}", &commit[..2], commit[2..].trim());
        let path = f.at(".git").join(if damaged == "commit" { &object } else { damaged });
        _ = fs::remove_file(&path);
        if pipe {
            f.fifo(&path)
        } else {
            f.put(&path, "rubbish")
        }
        assert_eq!(f.run(read(".env")).is_ok(), damaged == "config", "{damaged}");
        f.run(write("other", "text")).unwrap();
    }
}
