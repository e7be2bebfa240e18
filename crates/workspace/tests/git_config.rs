//! Palier's reading, writing and merging of git's config against git's own reading, on random texts.

use std::io::Write;
use std::path::Path;
use std::process::Command;

use palier_workspace::git::config::{self, Config, Setting};
use palier_workspace::{Protected, ProtectedSpec};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

/// Lines as git writes them. Of their settings, an agent may choose `user.name` and `color.*`.
const PLAIN: &[&str] = &[
    "[user]\n",
    "[alias]\n",
    "[color]\n",
    "[color \"B.c\"]\n",
    "\tname = a\n",
    "name=\"b # c\"\n",
    "\tpager = x y\n",
    "\n",
];

/// Lines on which two parsers could disagree.
#[rustfmt::skip]
const ODD: &[&str] = &[
    "[user] [alias]\n", " [alias]\n", "[user] name = b\n", "[User]\r\n", "[user] ; note\n", "[color.B]\n", "[user.a \"B\"]\n",
    "[color \"a\\\"\\b\"]\n", "[color \"\"]\n", "[color\t \"x\"]\n", "[alias \"x\0\"]\n", "[user \"name\0\"]\n", "[alias]",
    "\u{feff}[alias]\n", "\r[alias]\n", "[alias]\r\r\n", "\tname = a \\\n", "\tname = \"a \\\r\n", "# note \\\n", "; note\n",
    "\tname = \"a\n", "\tname = c", "\tname = a\r[alias]\n", "\tNAME = a\r\n", "\tname\n", "\tname =\n", "\tname = a # b\n",
    "\tname = a;b\n", "\tname = \"a\" b \"\"\n", "\tname = a\\n\\t\\\\\n", "\tname = a\\x\n", "\tname = a\0b\n", "\t1name = a\n",
    "\x0c\n", "\tname = a\x0c\n", "\x0bname = a\n", "\tname = \"\" a\n", "\tname = é\n", "\tname = a\\\\\n", "\"\n",
];

fn line() -> impl Strategy<Value = &'static str> {
    prop_oneof![2 => select(PLAIN), 1 => select(ODD)]
}

fn text() -> impl Strategy<Value = Vec<&'static str>> {
    let first = select(&["[user]\n", "[alias]\n", "\u{feff}[user]\n", ""][..]);
    (first, vec(line(), 0..6)).prop_map(|(first, rest)| [vec![first], rest].concat())
}

fn file_of(text: &[u8]) -> tempfile::NamedTempFile {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    file.write_all(text).unwrap();
    file
}

/// Git's reading, unless it refuses the text. It lists a key that is in no section, but never obeys one.
fn by_git(text: &[u8]) -> Option<Vec<String>> {
    let file = file_of(text);
    let mut git = Command::new("git");
    git.envs([("GIT_CONFIG_NOSYSTEM", "1"), ("GIT_CONFIG_GLOBAL", "/dev/null")]).current_dir("/");
    let output = git.args(["config", "--list", "-z", "--file"]).arg(file.path()).output().unwrap();
    let entries = String::from_utf8(output.stdout).unwrap();
    let has_section = |entry: &&str| entry.lines().next().is_some_and(|name| name.contains('.'));
    output.status.success().then(|| entries.split_terminator('\0').filter(has_section).map(str::to_owned).collect())
}

fn listed(settings: &[Setting]) -> Vec<String> {
    let entry = |it: &Setting| Vec::from_iter([it.name()].into_iter().chain(it.value.clone())).join(&b'\n');
    settings.iter().map(|setting| String::from_utf8(entry(setting)).unwrap()).collect()
}

/// Git before 2.45 makes a space of a carriage return inside a value, and so does Palier if one is also outside.
fn with_spaces(entries: Vec<String>) -> Vec<String> {
    entries.iter().map(|entry| entry.replace(['\r', '\t'], " ")).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn what_git_accepts_is_read_and_written_as_git_reads_it(text in text()) {
        let text = text.concat().into_bytes();
        let (expected, settings) = (by_git(&text), config::parse(&text));
        if config::is_plain(file_of(&text).path()) {
            prop_assert_eq!(&settings.as_deref().map(listed), &expected);
        }
        if let Some(expected) = expected {
            prop_assert_eq!(settings.as_deref().map(listed).map(with_spaces), Some(with_spaces(expected)));
            let settings = settings.unwrap();
            prop_assert_eq!(by_git(&config::render(&settings)), Some(listed(&settings)));
        }
    }

    #[test]
    fn git_finds_nothing_but_harmless_changes_in_a_merge(live in text(), edits in vec((any::<Index>(), prop::option::of(line())), 1..4)) {
        let mut proposed = live.clone();
        for (at, line) in edits {
            match line {
                Some(line) => proposed.insert(at.index(proposed.len() + 1), line),
                None if !proposed.is_empty() => drop(proposed.remove(at.index(proposed.len()))),
                None => {}
            }
        }
        let [live, proposed] = [live, proposed].map(|lines| lines.concat().into_bytes());
        let protected = &Protected::new(ProtectedSpec { roots: vec!["/none".into()], ..Default::default() }).unwrap();
        let merged = Config { protected, path: Path::new("/none/.git/config"), live: &live, persons_remotes: &[] }.merge(&proposed);
        let is_guarded = |entry: &String| !entry.starts_with("user.name\n") && !entry.starts_with("color.");
        let guarded = |text: &[u8]| by_git(text).map(|entries| Vec::from_iter(entries.into_iter().filter(is_guarded)));
        if let Some(before) = guarded(&live) {
            prop_assert_eq!(guarded(&merged), Some(before));
        }
    }
}
