//! What must hold for any input. The seed is fixed, so a failure repeats.

use std::{
    ffi::OsStr,
    fs,
    os::unix::{ffi::OsStrExt, fs::symlink},
    path::Path,
};

use palier_workspace::{Index, name};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use crate::fixture::*;

fn config(cases: u32) -> ProptestConfig {
    ProptestConfig { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() }
}

fn joined(parts: &'static [&'static str], most: usize, separator: &'static str) -> impl Strategy<Value = String> {
    vec(select(parts), 1..=most).prop_map(move |parts| parts.join(separator))
}

const TEXT: &[&str] = &["a", "b", "é", "\t", " ", "\n", "\r\n", "\r"];
const STEPS: &[&str] = &["..", "..", ".", "", "d", "ws", "up", "out", "back", "outside", "file", "new", r"\x2e\x2e"];
const NAMES: &[&str] = &["a", "a", "b", "b", "store", ".env", ".vscode", "node_modules", ".git", "HEAD", "config"];

proptest! {
    #![proptest_config(config(2000))]

    #[test]
    fn names_round_trip(bytes in vec(prop_oneof![any::<u8>(), select(&br"\\xx5cC8f"[..])], 0..12)) {
        let path = Path::new(OsStr::from_bytes(&bytes));
        prop_assert_eq!(name::unescape(&name::escape(path)).into_os_string(), path.as_os_str());
    }
}

proptest! {
    #![proptest_config(config(150))]

    #[test]
    fn an_edit_changes_only_the_matched_bytes(head in joined(TEXT, 30, ""), tail in joined(TEXT, 30, ""), new in "[xyé]{0,4}", encoding in 0..3) {
        let encode = |text: String| match encoding {
            0 => text.into_bytes(),
            1 => text.chars().map(|c| c as u8).collect(),
            _ => utf16(&text, u16::to_le_bytes),
        };
        let f = Fixture::new();
        f.put("a", encode(format!("{head}<é\r\n>{tail}")));
        f.run(edit("a", "<é\n>", &new)).unwrap();
        prop_assert_eq!(f.bytes("a"), encode(format!("{head}{new}{tail}")));
    }

    #[test]
    fn git_applies_the_diff_of_a_plan(old in joined(&["a", "b", "", "", "c\r"], 25, "\n"), new in joined(&["a", "b", "", "x"], 6, "\n"), at in 0..50_usize) {
        let f = Fixture::new();
        let at = at.min(old.len());
        let new = format!("{}{new}{}", &old[..at], &old[old.len().min(at + 3)..]);
        prop_assume!(old != new);
        f.put("a", &old);
        f.put("../change", plan(&f.workspace, &write("a", &new), &allow, &Sink).unwrap().diff);
        f.git("apply ../change");
        prop_assert_eq!(f.text("a"), new);
    }

    #[test]
    fn no_path_resolves_outside(paths in vec(joined(STEPS, 6, "/"), 20), absolute: bool) {
        let f = Fixture::new();
        ["file", "d/file"].iter().for_each(|path| f.put(path, "inside"));
        ["../file", "../outside/file"].iter().for_each(|path| f.put(path, "forbidden"));
        f.link("d/up", "..");
        f.link("out", "../outside");
        f.link("back", f.at("d"));
        for path in paths {
            let path = format!("{}/{path}", if absolute { f.spec.path.to_str().unwrap() } else { "." });
            if f.run(read(&path)).is_ok() {
                let real = f.at(path.trim_end_matches(['/', '.'])).canonicalize().unwrap();
                prop_assert!(real.starts_with(&f.spec.path));
            }
            let found = format!("{:?}", f.run(grep("forbid", &path)));
            prop_assert!(!found.contains("forbidden"));
            _ = f.run(write(&path, "written"));
        }
        let count = |dir| fs::read_dir(f.at(dir)).unwrap().count();
        prop_assert_eq!((count(".."), count("../outside")), (3, 1));
        prop_assert_eq!(f.text("../file") + &f.text("../outside/file"), "forbiddenforbidden");
    }

    #[test]
    fn the_index_after_any_changes_equals_a_fresh_one(
        steps in vec((0..9, joined(NAMES, 3, "/"), joined(NAMES, 2, "/"), any::<bool>()), 1..40),
    ) {
        let mut f = Fixture::new();
        f.reopen(|spec| spec.secrets = vec!["/a/store".into()]);
        let mut index = Index::new(&f.workspace);
        let mut last = { let (generation, masks) = index.refresh(); (generation, masks.clone()) };
        for (action, path, other, look) in steps {
            let (path, other) = (f.at(path), f.at(other));
            _ = fs::create_dir_all(path.parent().unwrap());
            // Many steps make no sense in the tree at hand, and fail.
            _ = match action {
                0 | 1 => fs::write(path, "[core]\nhooksPath = b\n"),
                2 => fs::write(path, KEY),
                3 => fs::create_dir(path),
                4 | 5 => fs::rename(other, path),
                6 => symlink(other, path),
                7 => fs::hard_link(other, path),
                _ => fs::remove_file(&other).or_else(|_| fs::remove_dir_all(&other)),
            };
            if look {
                let (generation, masks) = index.refresh();
                prop_assert_eq!(masks, &Index::new(&f.workspace).refresh().1.clone());
                prop_assert!(*masks == last.1 || generation > last.0);
                last = (generation, masks.clone());
            }
        }
    }
}
