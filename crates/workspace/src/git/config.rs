//! Which changes to a repository's config are harmless.
//!
//! Dozens of keys run a program or redirect git, and new ones appear, so this goes by an allow-list. It goes line by
//! line, as git edits. A line that is not spelled as plainly as git spells it can neither come nor go, so no quirk of
//! git's parser can smuggle a setting in.

use std::path::Path;

use super::pointers::plain_path;
use crate::Protected;
use crate::sys::Kind;

/// Sections, and their keys that name no program and no file of more settings. `*` is every key.
const HARMLESS: &[(&str, &[&str])] = &[
    ("core", &["repositoryformatversion", "filemode", "bare", "logallrefupdates", "ignorecase", "symlinks"]),
    ("core", &["precomposeunicode", "autocrlf", "eol", "safecrlf", "quotepath", "sharedrepository", "abbrev"]),
    ("core", &["sparsecheckout", "sparsecheckoutcone", "untrackedcache", "longpaths", "whitespace", "commitgraph"]),
    ("extensions", &["objectformat", "refstorage", "worktreeconfig", "relativeworktrees", "partialclone"]),
    ("remote", &["fetch", "tagopt", "prune", "prunetags", "promisor", "partialclonefilter", "gh-resolved"]),
    ("branch", &["remote", "pushremote", "merge", "rebase", "description", "sort", "vscode-merge-base"]),
    ("branch", &["gh-merge-base", "autosetupmerge", "autosetuprebase"]),
    ("submodule", &["url", "active", "branch", "shallow", "ignore"]),
    ("user", &["name", "email"]),
    ("init", &["defaultbranch"]),
    ("fetch", &["prune", "prunetags", "writecommitgraph"]),
    ("pull", &["rebase", "ff"]),
    ("push", &["default", "autosetupremote", "followtags"]),
    ("merge", &["conflictstyle", "ff", "renamelimit"]),
    ("rebase", &["autosquash", "autostash", "updaterefs"]),
    ("rerere", &["enabled", "autoupdate"]),
    ("diff", &["algorithm", "renames", "renamelimit", "colormoved", "context"]),
    ("commit", &["gpgsign", "verbose", "cleanup"]),
    ("tag", &["gpgsign", "sort"]),
    ("blame", &["ignorerevsfile"]),
    ("log", &["date", "decorate", "follow"]),
    ("gc", &["auto", "autodetach"]),
    ("maintenance", &["auto"]),
    ("index", &["sparse", "version"]),
    ("lfs", &["repositoryformatversion", "access", "locksverify"]),
    ("receive", &["denynonfastforwards"]),
    ("advice", &["*"]),
    ("color", &["*"]),
];

/// The keys of a remote that say where a push goes and what it does there. They come and go with the remote as a whole:
/// changing one would send the person's next push elsewhere.
const DESTINATION: [&str; 4] = ["url", "pushurl", "push", "mirror"];

/// A remote, and one of its URLs.
pub type Remote = (Vec<u8>, Vec<u8>);

/// One repository's config, with what is known of its past.
pub struct Config<'a> {
    pub protected: &'a Protected,
    pub path: &'a Path,
    /// What it holds now.
    pub live: &'a [u8],
    /// The remotes that the person has had in it. Removing one must not free its name for another URL.
    pub persons_remotes: &'a [Remote],
}

impl Config<'_> {
    /// The live config with just the harmless changes of `proposed`. If all are harmless, that is `proposed` itself.
    pub fn merge(&self, proposed: &[u8]) -> Vec<u8> {
        let (old, new) = (parse(self.live), parse(proposed));
        let may_go = |line: &Line| self.is_harmless(line, &new);
        let may_come = |line: &Line| self.is_harmless(line, &old) && !self.takes_name(line, &old);
        let is_free = |line: &Line| line.is_filler() || may_go(line) && new.iter().all(|it| !it.is_like(line));
        let is_fresh = |line: &Line| line.is_filler() || may_come(line) && old.iter().all(|it| !it.is_like(line));
        // A harmless line that is on both sides may also move or repeat.
        let is_loose = |line: &Line| may_go(line) && may_come(line);
        let stays = old.iter().filter(|line| !is_free(line) && !is_loose(line)).map(Line::identity);
        if stays.eq(new.iter().filter(|line| !is_fresh(line) && !is_loose(line)).map(Line::identity)) {
            return proposed.to_vec();
        }
        // Nothing can safely follow a line that is unfinished.
        if !self.live.is_empty() && (!self.live.ends_with(b"\n") || old.last().is_some_and(|line| continues(line.text)))
        {
            return self.live.to_vec();
        }
        let kept = old.iter().filter(|line| line.is_filler() || !is_free(line));
        let mut merged: Vec<u8> = kept.flat_map(|line| line.text).copied().collect();
        append(&mut merged, old.last(), new.iter().filter(|line| !line.is_filler() && is_fresh(line)));
        merged
    }

    /// Whether a line may be on one side of a change and not on the `other`.
    fn is_harmless(&self, line: &Line, other: &[Line]) -> bool {
        let Some(Setting { section, subsection, key, value }) = &line.setting else { return false };
        let is_listed =
            |(listed, keys): &(&str, &[&str])| listed == section && (keys.contains(&&**key) || *keys == ["*"]);
        // `ext::sh …` is a URL that runs a command, and a leading dash makes an option of a host.
        let names_helper =
            value.split(|byte| *byte == b'/').next().is_some_and(|start| memchr::memmem::find(start, b"::").is_some());
        match (&**section, &**key) {
            _ if value.starts_with(b"-") || subsection.starts_with(b"-") || names_helper => false,
            // A `config.worktree` adds to remotes that it does not show.
            ("remote", key) if DESTINATION.contains(&key) => {
                let is_destination = |it: &Setting| it.section == "remote" && DESTINATION.contains(&&*it.key);
                let mut settings = other.iter().filter_map(|line| line.setting.as_ref());
                self.path.ends_with("config")
                    && remotes_in(other).all(|(name, _)| name != *subsection)
                    && !settings.any(|it| is_destination(it) && it.subsection == *subsection)
            }
            ("core", "worktree") => self.is_submodule_checkout(value),
            _ => HARMLESS.iter().any(is_listed),
        }
    }

    /// Whether a line gives one of the person's remotes, which has been removed, a destination that it never had.
    fn takes_name(&self, line: &Line, old: &[Line]) -> bool {
        let Some(Setting { section, subsection, key, value }) = &line.setting else { return false };
        let mut urls = self.persons_remotes.iter().filter(|(name, _)| name == subsection).peekable();
        let is_destination = section == "remote" && DESTINATION.contains(&&**key);
        is_destination
            && urls.peek().is_some()
            && urls.all(|(_, url)| url != value)
            && !old.iter().any(|it| it.is_like(line))
    }

    /// Anywhere else, the person's next checkout could write outside the workspace, or into a protected directory.
    fn is_submodule_checkout(&self, value: &[u8]) -> bool {
        let (protected, git_dir) = (self.protected, self.path.parent().unwrap_or(self.path));
        let top = git_dir.ancestors().find(|dir| dir.ends_with(".git/modules")).and_then(|dir| dir.ancestors().nth(2));
        plain_path(git_dir, value).zip(top).is_some_and(|(checkout, top)| {
            let is_in_git = checkout.strip_prefix(top).map_or(true, |below| below.iter().any(crate::names::is_dot_git));
            let holds_protected =
                protected.role(&checkout.join("file"), Kind::File, &crate::sys::may_be_file).is_some();
            protected.covers(&checkout) && checkout != top && !is_in_git && !holds_protected
        })
    }
}

/// The change from `base` to `held`, made to `live` instead, since the person's git has saved other settings meanwhile.
/// Nothing, if it cannot be told line by line, or if both have changed one key.
pub fn rebase(base: &[u8], held: &[u8], live: &[u8]) -> Option<Vec<u8>> {
    let [base, held, live] = [base, held, live].map(parse);
    let changed = |ours: &[Line<'_>], theirs: &[Line<'_>]| -> Vec<usize> {
        let is_changed = |line: &Line| !line.is_filler() && theirs.iter().all(|it| it.identity() != line.identity());
        (0..ours.len()).filter(|at| is_changed(&ours[*at])).collect()
    };
    let (added, removed) = (changed(&held, &base), changed(&base, &held));
    let ours = || added.iter().map(|at| &held[*at]).chain(removed.iter().map(|at| &base[*at]));
    let (their_added, their_removed) = (changed(&live, &base), changed(&base, &live));
    let theirs = || their_added.iter().map(|at| &live[*at]).chain(their_removed.iter().map(|at| &base[*at]));
    let is_whole = |line: &Line| !line.is_continued && !continues(line.text) && section_of(line.header).is_some();
    if !ours().all(|line| {
        is_whole(line) && line.text.trim_ascii_end() != line.header && theirs().all(|it| it.key() != line.key())
    }) || live.last().is_some_and(|line| continues(line.text) || !line.text.ends_with(b"\n"))
    {
        return None;
    }
    let kept = live.iter().filter(|line| removed.iter().all(|at| base[*at].identity() != line.identity()));
    let mut merged: Vec<u8> = kept.flat_map(|line| line.text).copied().collect();
    append(&mut merged, live.last(), added.iter().map(|at| &held[*at]));
    Some(merged)
}

/// Adds lines after the `last` of a config, each under its header.
fn append<'a>(config: &mut Vec<u8>, last: Option<&Line<'a>>, lines: impl Iterator<Item = &'a Line<'a>>) {
    let mut header = last.map(|line| line.header);
    for line in lines {
        if header.replace(line.header) != Some(line.header) {
            config.extend([line.header, b"\n"].concat());
        }
        config.extend([line.text.trim_ascii_end(), b"\n"].concat());
    }
}

/// The remotes in a config.
pub fn remotes(config: &[u8]) -> Vec<Remote> {
    remotes_in(&parse(config)).map(|(name, url)| (name.to_vec(), url.to_vec())).collect()
}

fn remotes_in<'a>(lines: &[Line<'a>]) -> impl Iterator<Item = (&'a [u8], &'a [u8])> {
    lines.iter().filter_map(|line| match &line.setting {
        Some(Setting { section, subsection, key, value }) => {
            (section == "remote" && key.ends_with("url")).then_some((*subsection, *value))
        }
        // What is not understood of a remote may well be its URL.
        None => section_of(line.header)
            .filter(|(it, _)| it == "remote" && !line.is_filler())
            .map(|(_, name)| (name, &b""[..])),
    })
}

struct Line<'a> {
    /// With its line ending.
    text: &'a [u8],
    /// The last line, up to this one, that may start a section.
    header: &'a [u8],
    /// Whether the line before it ends in a backslash.
    is_continued: bool,
    /// What it says, if it and its header are plainly spelled.
    setting: Option<Setting<'a>>,
}

/// The section and the key are in lower case.
#[derive(PartialEq)]
struct Setting<'a> {
    section: String,
    subsection: &'a [u8],
    key: String,
    value: &'a [u8],
}

impl<'a> Line<'a> {
    /// Whether it is blank or a plain header, and so says nothing by itself.
    fn is_filler(&self) -> bool {
        let text = self.text.trim_ascii_end();
        !self.is_continued && (text.is_empty() || text == self.header && section_of(text).is_some())
    }

    fn is_like(&self, other: &Self) -> bool {
        self.setting == other.setting
    }

    fn key(&self) -> (&'a [u8], Vec<u8>) {
        (
            self.header,
            self.text.split(|byte| *byte == b'=').next().unwrap_or_default().trim_ascii().to_ascii_lowercase(),
        )
    }

    fn identity(&self) -> (&'a [u8], bool, &'a [u8]) {
        (self.header, self.is_continued, self.text.strip_suffix(b"\n").unwrap_or(self.text))
    }
}

fn parse(config: &[u8]) -> Vec<Line<'_>> {
    let (mut header, mut is_continued): (&[u8], _) = (b"", false);
    let line = |text| {
        let trimmed = <[u8]>::trim_ascii_end(text);
        if trimmed.strip_prefix(b"\xef\xbb\xbf").unwrap_or(trimmed).trim_ascii_start().starts_with(b"[") {
            // After a backslash it is a header only if that ended a comment. With its line ending it passes for none.
            header = if is_continued { text } else { trimmed.strip_prefix(b"\xef\xbb\xbf").unwrap_or(trimmed) };
        }
        let setting = if is_continued { None } else { setting_of(header, trimmed) };
        Line { text, header, setting, is_continued: std::mem::replace(&mut is_continued, continues(text)) }
    };
    config.split_inclusive(|byte| *byte == b'\n').map(line).collect()
}

fn continues(line: &[u8]) -> bool {
    line.trim_ascii_end().ends_with(b"\\")
}

/// The parts of `[section]` or `[section "subsection"]`.
fn section_of(header: &[u8]) -> Option<(String, &[u8])> {
    let inside = header.strip_prefix(b"[")?.strip_suffix(b"]")?;
    let (name, rest) = inside.split_at(memchr::memchr(b' ', inside).unwrap_or(inside.len()));
    let subsection = if rest.is_empty() { rest } else { unquoted(&rest[1..])? };
    Some((word(name)?, Some(subsection).filter(|text| is_plain(text))?))
}

/// The parts of `key = value` or `key = "value"`.
fn setting_of<'a>(header: &'a [u8], line: &'a [u8]) -> Option<Setting<'a>> {
    let (section, subsection) = section_of(header)?;
    let (key, value) = line.split_at(memchr::memchr(b'=', line)?);
    let value = value[1..].trim_ascii();
    let bare = || Some(value).filter(|value| !value.iter().any(|byte| b"#;".contains(byte)));
    let value = unquoted(value).or_else(bare).filter(|value| is_plain(value))?;
    Some(Setting { section, subsection, key: word(key.trim_ascii())?, value })
}

fn unquoted(text: &[u8]) -> Option<&[u8]> {
    text.strip_prefix(b"\"")?.strip_suffix(b"\"")
}

fn word(text: &[u8]) -> Option<String> {
    let is_word = !text.is_empty() && text.iter().all(|byte| byte.is_ascii_alphanumeric() || *byte == b'-');
    is_word.then(|| String::from_utf8_lossy(text).to_ascii_lowercase())
}

fn is_plain(text: &[u8]) -> bool {
    !text.iter().any(|byte| byte.is_ascii_control() || b"\"\\".contains(byte))
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::ProtectedSpec;

    const LIVE: &str =
        "# mine\n[core]\n\tpager = less\n[remote \"origin\"]\n\turl = https://a/b\n[alias]\n\tl = log \\\n -3\n";

    fn merge(live: &str, proposed: &str) -> String {
        let protected = &Protected::new(ProtectedSpec { roots: vec!["/none".into()], ..Default::default() }).unwrap();
        let (path, persons_remotes) = (Path::new("/none/.git/config"), &remotes(LIVE.as_bytes()));
        String::from_utf8(Config { protected, path, live: live.as_bytes(), persons_remotes }.merge(proposed.as_bytes()))
            .unwrap()
    }

    #[test]
    fn harmless_changes_are_taken_as_they_are() {
        let tracking = format!("{LIVE}[branch \"fix#1\"]\n\tremote = origin\n\tmerge = \"refs/heads/fix#1\"\n");
        let without_origin = LIVE.replace("[remote \"origin\"]\n\turl = https://a/b\n", "");
        let fork = format!("{LIVE}[remote \"fork\"]\n\turl = ssh://[::1]/c\n");
        for proposed in [&tracking, &without_origin, &fork, &LIVE.replace("origin", "upstream")] {
            assert_eq!(merge(LIVE, proposed), *proposed);
            assert_eq!(merge(proposed, LIVE), LIVE);
        }
        let saved_on_windows = format!("\u{feff}[core]\r\n{}", LIVE.replace('\n', "\r\n"));
        let proposed = format!("{saved_on_windows}[user]\n\tname = A\n");
        assert_eq!(merge(&saved_on_windows, &proposed), proposed);
    }

    #[test]
    fn of_mixed_changes_only_the_harmless_are_taken() {
        let proposed = format!("{}[user]\n\tname = A\n[hook \"a\"]\n\tcommand = x\n", LIVE.replace("less", "evil"));
        assert_eq!(merge(LIVE, &proposed), format!("{LIVE}[user]\n\tname = A\n"));
    }

    #[test]
    fn a_held_change_moves_onto_other_settings_but_not_onto_its_own_key() {
        let onto = |live: &str| rebase(LIVE.as_bytes(), LIVE.replace("less", "more").as_bytes(), live.as_bytes());
        let with_user = |config: &str| format!("{config}[user]\n\tname = A\n");
        let expected = format!("{}[core]\n\tpager = more\n", with_user(&LIVE.replace("\tpager = less\n", "")));
        assert_eq!(onto(&with_user(LIVE)), Some(expected.into_bytes()));
        assert_eq!(onto(&LIVE.replace("less", "most")), None);
    }

    #[test]
    fn a_push_cannot_be_sent_elsewhere() {
        for key in ["url = https://evil", "pushurl = https://evil", "mirror = true"] {
            assert_eq!(merge(LIVE, &LIVE.replace("url = https://a/b", key)), LIVE);
            assert_eq!(merge(LIVE, &format!("{LIVE}[remote \"origin\"]\n\t{key}\n")), LIVE);
            assert_eq!(merge("", &format!("[remote \"origin\"]\n\t{key}\n")), "");
        }
        assert_eq!(merge("", "[remote \"new\"]\n\turl = ext::sh -c evil\n"), "");
    }

    /// Git's own reading of a config, less the keys that the generated lines may change.
    fn obeyed(config: &str) -> Option<Vec<String>> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, config).unwrap();
        let output = Command::new("git").args(["config", "-lz", "-f"]).arg(file.path()).output().unwrap();
        let settings = String::from_utf8(output.stdout).unwrap();
        let obeyed = settings.split('\0').filter(|it| !it.starts_with("user.name\n") && !it.starts_with("color."));
        output.status.success().then(|| obeyed.map(str::to_owned).collect())
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn git_finds_nothing_but_harmless_changes_in_a_merge(
            live in prop::collection::vec(0..14usize, 0..6),
            edits in prop::collection::vec((any::<prop::sample::Index>(), prop::option::of(0..14usize)), 1..4),
        ) {
            const LINES: [&str; 14] = [
                "[user]\n", "[alias]\n", "[color]\n", "[user] [alias]\n", " [alias]\n", "[user] name = b\n", "\tname = a\n",
                "\tname = a \\\n", "# note \\\n", "\tname = \"a\n", "\n", "\tpager = x\n", "\tname = c", "\tname = a\r[alias]\n",
            ];
            let mut proposed = live.clone();
            for (at, line) in edits {
                match line {
                    Some(line) => proposed.insert(at.index(proposed.len() + 1), line),
                    None if !proposed.is_empty() => drop(proposed.remove(at.index(proposed.len()))),
                    None => {}
                }
            }
            let [live, proposed] = [live, proposed].map(|lines| lines.into_iter().map(|at| LINES[at]).collect::<String>());
            if let Some(before) = obeyed(&live) {
                prop_assert_eq!(obeyed(&merge(&live, &proposed)), Some(before), "{:?} to {:?}", live, proposed);
            }
        }
    }
}
