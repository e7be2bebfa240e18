//! `palier diff` as a patch, checked by `git apply` itself.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use proptest::collection::{btree_map, vec};
use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::{Config, RngSeed, TestRunner};

use crate::harness::*;

const NAMES: &[&[u8]] = &[
    b"a",
    b"a/x",
    b"a/b",
    b"a/b/c",
    b"two words",
    b" edge /dev/null ",
    b"tab\there",
    b"new\nline",
    b"\"quote\\",
    b"-rf",
    b"caf\xe9",
    "表/é".as_bytes(),
    b"a b/a b",
];
const LINES: &[&[u8]] = &[
    b"one\n",
    b"one\n",
    b"two\n",
    b"\n",
    b"dos\r\n",
    b"\r",
    b"no end",
    b"caf\xe9\n",
    b"-- a/x\n",
    b"\\ No newline\n",
    b"space \n",
    b"\x1b[2J\n",
    b"1\n2\n3\n4\n5\n6\n7\n8\n",
];

/// Each file and link, with its mode.
type Tree = BTreeMap<&'static [u8], (u32, Vec<u8>)>;

fn trees() -> impl Strategy<Value = Tree> {
    let content = prop_oneof![
        4 => vec(select(LINES), 0..12).prop_map(|lines| lines.concat()),
        1 => vec(any::<u8>(), 0..200).prop_map(|bytes| [&[0], &bytes[..]].concat()),
        2 => select(vec![&b""[..], b"same", b"\0same"]).prop_map(Vec::from),
    ];
    let link = select(vec![&b"same"[..], b"../nowhere", b"odd\n\xff"]).prop_map(|target| (0o777, target.to_vec()));
    btree_map(select(NAMES), prop_oneof![3 => (select(&[0o644, 0o755][..]), content), 1 => link], 0..12)
}

/// Makes `dir` hold `tree`, but for what lies beneath a file or a link.
fn make(dir: &Path, tree: &Tree) {
    _ = fs::remove_dir_all(dir);
    fs::create_dir_all(dir).unwrap();
    for (name, (mode, content)) in tree {
        let name = Path::new(OsStr::from_bytes(name));
        if name.ancestors().skip(1).any(|above| tree.contains_key(above.as_os_str().as_bytes())) {
            continue;
        }
        let path = dir.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        if *mode == 0o777 {
            symlink(OsStr::from_bytes(content), path).unwrap();
        } else {
            fs::write(&path, content).unwrap();
            fs::set_permissions(path, fs::Permissions::from_mode(*mode)).unwrap();
        }
    }
}

/// Saves the patch of a call outside the workspace, and gives its path and the notes on it.
fn save_patch(world: &World, id: &str) -> (PathBuf, String) {
    let output = world.palier(&["diff", id]);
    assert!(output.status.success(), "{output:?}");
    (world.write(world.outside.join("patch"), output.stdout), String::from_utf8(output.stderr).unwrap())
}

#[test]
fn git_applies_any_change_backwards_and_forwards() {
    as_user(|world| {
        world.sh("git init -q; touch keep");
        let session = world.open(&format!("{SHELL}read = [{:?}]", world.outside));
        let config = Config {
            cases: 25,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            max_shrink_iters: 60,
            ..Config::default()
        };
        let result = TestRunner::new(config).run(&(trees(), trees()), |(old, new)| {
            make(&world.workspace.join("t"), &old);
            make(&world.outside.join("t"), &new);
            world.write("t/keep", "");
            let before = world.picture();
            let reply = session
                .bash(&format!("rm -r t && cp -a {:?} . && touch t/keep && echo x >> keep", world.outside.join("t")));
            assert_eq!(reply.code(), 0, "{reply:?}");
            let (after, (patch, notes)) = (world.picture(), save_patch(world, &reply.call_id));
            assert!(!notes.contains("leaves out"), "{notes}");
            world.sh(&format!("git apply -R {patch:?}"));
            world.assert_is(&before);
            world.sh(&format!("git apply {patch:?}"));
            world.assert_is(&after);
            Ok(())
        });
        result.unwrap();
    });
}

#[test]
fn a_patch_has_nothing_of_git_and_names_what_it_leaves_out() {
    on_both_tiers(|world| {
        world.sh("git init -q; echo one > a; touch private; git add .; git commit -qm One; git clone -q . ../twin");
        let reply = world.open(SHELL).bash(
            "echo two > a; git commit -qam Two; echo note > .git/description; mkdir empty; chmod 600 private; touch git~1",
        );
        let (patch, notes) = save_patch(world, &reply.call_id);
        for part in
            ["commits \"Two\"", ".git/description (git's own)", "empty (an empty", "private (a mode", "git~1 (git ref"]
        {
            assert_has(&notes, part);
        }
        assert_eq!(world.sh(&format!("cd ../twin; git apply {patch:?}; git status --short; cat a")), " M a\ntwo\n");
        let readable = world.palier(&["diff", "--readable", &reply.call_id]).stdout;
        assert_has(&String::from_utf8(readable).unwrap(), "+++ b/.git/description");
    });
}

#[test]
fn a_large_patch_applies_in_a_subdirectory_of_a_sha256_repository_and_in_none() {
    for prepare in ["git init -q --object-format=sha256 ..", "true"] {
        as_user(|world| {
            world.sh(&format!("mkdir sub; cd sub; {prepare}; head -c 100 /dev/zero > data"));
            let (before, sub) = (world.picture(), world.workspace.join("sub").display().to_string());
            let session = world.try_open(palier_api::v1::OpenSessionRequest { workspace: sub, ..world.request(SHELL) });
            let reply = session.unwrap().bash("head -c 4000000 /dev/urandom >> data");
            let (after, (patch, _)) = (world.picture(), save_patch(world, &reply.call_id));
            world.sh(&format!("cd sub; git apply -R {patch:?}"));
            world.assert_is(&before);
            world.sh(&format!("cd sub; git apply {patch:?}"));
            world.assert_is(&after);
        });
    }
}

#[test]
fn a_terminal_gets_text_that_is_decoded_and_escaped() {
    as_user(|world| {
        let session = world.open(SHELL);
        session.run(r"printf 'le caf\351 cr\350me\033[2J\n' > a; printf '\377\376\nrm x \n' > .envrc");
        let mut terminal = world.terminal(&["diff", &session.info.id]);
        terminal.sees(r"+le café crème\u{1b}[2J");
        assert_eq!(terminal.exit_code(), Some(0));
        // Read as UTF-16, which its first two bytes claim it is, this would hide its command.
        let held = world.changes("diff --list").as_array().unwrap().iter().find(|set| set["tool"] == "held").cloned();
        world.terminal(&["diff", held.unwrap()["id"].as_str().unwrap()]).sees("+rm x");
    });
}
