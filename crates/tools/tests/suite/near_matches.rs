//! What is nearly there is pointed to, and left alone.

use std::path::Path;

use palier_tools::FileCall;
use palier_types::v1::{GrepArgs, tool_result::Output};
use palier_workspace::{Clearance, Done, Ruling};

use crate::fixture::*;

/// What a file has, what is asked for, and how a message spells the first.
const TWINS: [(&str, &str, &str); 6] = [
    ("cafe\u{301}", "café", r"cafe\u0301"),
    ("café", "cafe\u{301}", r"caf\u00e9"),
    ("\u{1112}\u{1161}\u{11ab}", "한", r"\u1112\u1161\u11ab"),
    ("9.41\u{202f}AM", "9.41 AM", r"9.41\u202fAM"),
    ("a b", "a\u{a0}b", "a b"),
    ("か\u{3099}\u{3000}é", "が é", r"\u304b\u3099\u3000é"),
];

fn note_of_a_miss(f: &Fixture, args: GrepArgs) -> String {
    let Done { output: Output::Grep(found), note } = f.run(FileCall::Grep(args)).unwrap() else { panic!() };
    assert_eq!(found.matches, []);
    note
}

#[test]
fn a_search_points_to_the_line() {
    let f = Fixture::new();
    for (has, asked, spelled) in TWINS {
        for padding in [1, 20_000] {
            let text = format!("{}x = [{has}];\n", "plain\n".repeat(padding));
            f.put("a", &text);
            let line = format!("line {}", padding + 1);
            for words in [&line, spelled] {
                assert_error(f.run(edit("a", &format!("plain\nx = [{asked}]"), "y")), spelled);
                assert_error(f.run(edit("a", asked, "y")), words);
                for (pattern, fixed) in [(format!("[{asked}]"), true), (format!(r"^\w [=:] \[{asked}\];$"), false)] {
                    let note = note_of_a_miss(&f, GrepArgs { pattern, fixed: Some(fixed), ..Default::default() });
                    assert!(note.contains(words), "{asked}: {note}");
                }
            }
            assert!(f.text("a") == text);
        }
    }
}

#[test]
fn other_text_and_secrets_are_no_near_match() {
    let f = Fixture::new();
    f.put("a", "cafe x\nthé\n");
    f.put(".env", "the\u{a0}secret\n");
    for pattern in ["café x", "the secret", "cafe  x"] {
        assert_eq!(note_of_a_miss(&f, GrepArgs { pattern: pattern.into(), ..Default::default() }), "");
    }
    assert_error(f.run(edit("a", "the", "y")), "Read the file again");
    f.put("0", "cafe\u{a0}x\n");
    assert_eq!(f.run(grep("cafe x", ".")).unwrap().note, "");
    f.put("large", "plain\n".repeat(20_000) + "a\tb\n");
    assert_eq!(f.files_with("^a[^ ]b", "."), ["large"]);
}

#[test]
fn a_missing_path_points_to_its_twin() {
    for (has, asked, spelled) in TWINS {
        let f = Fixture::new();
        f.put(format!("{has}/d/{has}"), "text");
        let (path, near) = (format!("{asked}/d/{asked}"), format!("\"{spelled}/d/{spelled}\" exists"));
        for call in [read(&path), grep("t", &path), edit(&path, "t", "x"), delete(&path), rename(&path, "b")] {
            assert_error(f.run(call), &near);
        }
        assert_error(f.run(list(asked, 1)), &format!("\"{spelled}\" exists"));
        assert!(!f.run(read(&format!("{asked}/other"))).unwrap_err().to_string().contains("differs"));

        let hidden = f.at(has);
        let rules = |path: &Path| if path.starts_with(&hidden) { Ruling::Deny("no".into()) } else { Ruling::Allow };
        let refused = run(&f.workspace, &read(&path), &rules, &Sink, Clearance::Rule);
        assert!(refused.unwrap_err().to_string().ends_with("it does not exist."));

        assert!(f.run(write(&path, "new")).unwrap().note.contains(&near));
        assert_eq!(f.text(&format!("{has}/d/{has}")), "text");
    }
}

#[test]
fn a_glob_that_selects_no_file_says_so() {
    let f = Fixture::repository();
    ["src/a.rs", "build/b.log"].iter().for_each(|path| f.put(path, "text"));
    f.put(".gitignore", "build\n");
    let note = |glob: &str| {
        note_of_a_miss(&f, GrepArgs { pattern: "absent".into(), glob: Some(glob.into()), ..Default::default() })
    };
    for glob in [f.at("src/*.rs").to_str().unwrap(), "*.py", "*.log", "src", "!*"] {
        assert!(note(glob).contains("`glob` selects no file"), "{glob}");
    }
    assert_eq!([note("*.rs"), note("")], ["", ""]);
}
