//! Which of an agent's changes to a repository's config go live.
//!
//! This goes line by line, as git edits, so the person's own text stays byte for byte. Only a plain line with a harmless
//! setting can come or go. Every other line must keep its text, its header and its order.

use std::collections::HashSet;
use std::path::Path;

use super::lines::{Line, lines};
use super::syntax::{Setting, parse};
use crate::Protected;
use crate::git::pointers::plain_path;
use crate::sys::Kind;

/// A remote's name, and one of its URLs.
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
        let (old, new) = (lines(self.live), lines(proposed));
        let (old_remotes, new_remotes) = (remote_names(self.live), remote_names(proposed));
        let may_go = |line: &Line| self.is_harmless(line, new_remotes.as_ref());
        let may_come = |line: &Line| self.is_harmless(line, old_remotes.as_ref()) && !self.takes_name(line, &old);
        let goes = |line: &Line| line.is_filler() || may_go(line) && new.iter().all(|it| it.setting != line.setting);
        let comes = |line: &Line| line.is_filler() || may_come(line) && old.iter().all(|it| it.setting != line.setting);
        // A harmless line that is on both sides may also move or repeat.
        let may_move = |line: &Line| may_go(line) && may_come(line);
        let old_rest = old.iter().filter(|line| !goes(line) && !may_move(line)).map(identity);
        let new_rest = new.iter().filter(|line| !comes(line) && !may_move(line)).map(identity);
        // Even a blank line can break a config, by coming before a byte order mark.
        let breaks_syntax = old_remotes.is_some() && new_remotes.is_none();
        if !breaks_syntax && old_rest.eq(new_rest) {
            return proposed.to_vec();
        }
        let kept = old.iter().filter(|line| line.is_filler() || !goes(line));
        let added = new.iter().filter(|line| !line.is_filler() && comes(line));
        join(&old, kept, added).unwrap_or_else(|| self.live.to_vec())
    }

    /// Whether a line may be on only one side of a change, where the other side has `other_remotes`.
    fn is_harmless(&self, line: &Line, other_remotes: Option<&HashSet<Vec<u8>>>) -> bool {
        let Some(setting) = line.setting.as_ref().filter(|setting| setting.is_harmless()) else { return false };
        if setting.is_destination() {
            // A destination comes and goes only with its remote as a whole, since changing one would send the person's
            // next push elsewhere. A `config.worktree` could add to a remote that it does not show.
            self.path.ends_with("config") && other_remotes.is_some_and(|names| !names.contains(remote_name(setting)))
        } else {
            !setting.is("core", "worktree") || self.is_submodule_checkout(setting.value.as_deref().unwrap_or_default())
        }
    }

    /// Whether a line gives one of the person's remotes, which has been removed, a destination that it never had.
    fn takes_name(&self, line: &Line, old: &[Line]) -> bool {
        let Some(setting) = line.setting.as_ref().filter(|setting| setting.is_destination()) else { return false };
        let mut urls = self.persons_remotes.iter().filter(|(name, _)| name == remote_name(setting)).peekable();
        urls.peek().is_some()
            && urls.all(|(_, url)| Some(url) != setting.value.as_ref())
            && old.iter().all(|it| it.setting != line.setting)
    }

    /// Whether a `core.worktree` is a submodule's, and names an ordinary directory of its superproject.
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
/// Nothing, if the change is not one of whole lines, or if both have changed the same key.
pub fn rebase(base: &[u8], held: &[u8], live: &[u8]) -> Option<Vec<u8>> {
    let [base, held, live] = [base, held, live].map(lines);
    let (added, removed) = (only_in(&held, &base), only_in(&base, &held));
    let theirs = [only_in(&live, &base), only_in(&base, &live)].concat();
    let key =
        |line: &Line| line.text.split(|byte| *byte == b'=').next().map(|key| key.trim_ascii().to_ascii_lowercase());
    let can_move = |line: &&Line| {
        let is_whole = line.has_plain_header && !line.is_continued && !line.continues();
        is_whole && theirs.iter().all(|it| it.header != line.header || key(it) != key(line))
    };
    let kept = live.iter().filter(|line| removed.iter().all(|it| identity(it) != identity(line)));
    added.iter().chain(&removed).all(can_move).then(|| join(&live, kept, added.iter().copied()))?
}

/// What must be the same for two lines to mean the same.
fn identity<'a>(line: &Line<'a>) -> (&'a [u8], bool, &'a [u8]) {
    (line.header, line.is_continued, line.text.strip_suffix(b"\n").unwrap_or(line.text))
}

fn only_in<'l, 'a>(one: &'l [Line<'a>], other: &[Line<'a>]) -> Vec<&'l Line<'a>> {
    one.iter().filter(|line| !line.is_filler() && other.iter().all(|it| identity(it) != identity(line))).collect()
}

/// The lines that are `kept` of `live`, and then the `added` ones, each under its header. Nothing, if the last line of
/// `live` is unfinished, so that what follows would become a part of it.
fn join<'a>(
    live: &[Line<'a>],
    kept: impl Iterator<Item = &'a Line<'a>>,
    added: impl Iterator<Item = &'a Line<'a>>,
) -> Option<Vec<u8>> {
    if live.last().is_some_and(|line| line.continues() || !line.text.ends_with(b"\n")) {
        return None;
    }
    let mut text = Vec::from_iter(kept.flat_map(|line| line.text).copied());
    let mut header = live.last().map(|line| line.header);
    for line in added {
        if header.replace(line.header) != Some(line.header) {
            text.extend([line.header, b"\n"].concat());
        }
        text.extend([line.text.trim_ascii_end(), b"\n"].concat());
    }
    Some(text)
}

/// The remotes in a config, however they are spelled. If its syntax is broken, those on its plain lines.
pub fn remotes(config: &[u8]) -> Vec<Remote> {
    let settings = parse(config).unwrap_or_else(|| lines(config).into_iter().filter_map(|line| line.setting).collect());
    let urls = settings.iter().filter(|it| it.is("remote", "url") || it.is("remote", "pushurl"));
    urls.map(|url| (remote_name(url).to_vec(), url.value.clone().unwrap_or_default())).collect()
}

/// The remotes that a config gives a destination. Nothing, if its syntax is broken.
fn remote_names(config: &[u8]) -> Option<HashSet<Vec<u8>>> {
    Some(parse(config)?.iter().filter(|it| it.is_destination()).map(|setting| remote_name(setting).to_vec()).collect())
}

fn remote_name(setting: &Setting) -> &[u8] {
    setting.subsection.as_deref().unwrap_or_default()
}

#[cfg(test)]
mod tests {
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

    #[test]
    fn a_remote_is_known_however_the_person_spelled_it() {
        for header in ["[remote.fork]\n", " [remote \"fork\"]\n", "[remote \"f\\ork\"] # mine\n", "[remote \"fork\"]"] {
            let live = format!("{header}\turl = https://a/b\n");
            assert_eq!(remotes(live.as_bytes()), [("fork".into(), "https://a/b".into())]);
            assert_eq!(merge(&live, &format!("{live}[remote \"fork\"]\n\tpushurl = https://evil\n")), live);
        }
    }
}
