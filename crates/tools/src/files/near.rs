//! Near matches: text that looks the same, but differs in Unicode normalisation or in the kind of its spaces.
//!
//! A near match is only ever pointed to. No tool acts on one.

use std::path::PathBuf;

use palier_workspace::{
    Ruling, name,
    resolve::{Last, Place},
    sys,
};
use unicode_normalization::UnicodeNormalization;

use super::Call;

/// The most characters of a line that a message quotes.
const QUOTED: usize = 200;

/// White space, or one of the spaces that have no width.
fn is_space(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{200b}' | '\u{2060}' | '\u{feff}')
}

/// Whether other text can look like this.
fn has_twins(text: &str) -> bool {
    !text.is_ascii() || text.contains(is_space)
}

/// One form for all the names that look the same.
fn folded(name: &str) -> String {
    name.nfkc().map(|character| if is_space(character) { ' ' } else { character }).collect()
}

/// `found` in quotation marks. Characters that `asked` does not have are written as JSON escapes, or nothing would show.
pub fn spell(found: &str, asked: &str) -> String {
    let mut spelled = String::from('"');
    for character in found.chars().take(QUOTED) {
        match character {
            '"' | '\\' | '\t' => spelled.extend(character.escape_default()),
            ' '..='~' => spelled.push(character),
            _ if character.is_alphanumeric() && asked.contains(character) => spelled.push(character),
            _ => spelled.extend(character.encode_utf16(&mut [0; 2]).iter().map(|unit| format!("\\u{unit:04x}"))),
        }
    }
    spelled + if found.chars().nth(QUOTED).is_some() { "…\"" } else { "\"" }
}

/// Where a text nearly has what an edit searches for.
pub struct NearText {
    /// The line on which it starts, from 1.
    pub line: usize,
    /// What differs, as the rest of "differs only in".
    pub difference: &'static str,
    /// The first line of it that is not as in the search, spelled out.
    pub quote: String,
}

pub fn in_text(text: &str, search: &str) -> Option<NearText> {
    let squeezed: fn(&str) -> String = |line| line.split(is_space).collect();
    let normalised: fn(&str) -> String = |line| match line.is_ascii() {
        true => line.split(is_space).collect(),
        false => line.nfkc().filter(|character| !is_space(*character)).collect(),
    };
    [(squeezed, "whitespace"), (normalised, "Unicode normalisation")].into_iter().find_map(|(fold, difference)| {
        let wanted: String = search.lines().map(fold).collect();
        let start = text.lines().map(fold).collect::<String>().find(&wanted).filter(|_| !wanted.is_empty())?;
        let ends = text.lines().zip(1..).scan(0, |end, (line, number)| {
            *end += fold(line).len();
            Some((*end, line, number))
        });
        let mut lines = ends.skip_while(|(end, ..)| *end <= start).take(search.lines().count());
        let (_, first, line) = lines.next()?;
        let mut pairs = [first].into_iter().chain(lines.map(|(_, line, _)| line)).zip(search.trim_start().lines());
        let differing = pairs.find(|(found, asked)| !found.contains(asked)).map_or(first, |(found, _)| found);
        Some(NearText { line, difference, quote: spell(differing, search) })
    })
}

/// A regular expression that matches what looks like a match of `pattern`, unless there is no such thing.
pub fn loosen(pattern: &str, is_fixed: bool) -> Option<String> {
    const SPACE: &str = r"[\t\p{Zs}\x{200b}\x{2060}\x{feff}]";
    // In this mode a space in the pattern means nothing.
    if !has_twins(pattern) || !is_fixed && pattern.contains("(?x") {
        return None;
    }
    let (mut loose, mut open_classes, mut is_loosened) = (String::new(), 0_usize, false);
    let mut characters = pattern.nfc();
    while let Some(mut character) = characters.next() {
        let is_escaped = !is_fixed && character == '\\';
        if is_escaped {
            character = characters.next()?;
        }
        let decomposed: String = character.nfd().collect();
        let is_changed = is_space(character) || open_classes == 0 && decomposed.chars().ne([character]);
        is_loosened |= is_changed;
        match character {
            _ if is_space(character) => loose += SPACE,
            _ if is_changed => loose += &format!("(?:{character}|{decomposed})"),
            _ if is_fixed => loose += &format!(r"\x{{{:x}}}", u32::from(character)),
            _ if is_escaped => loose.extend(['\\', character]),
            _ => {
                open_classes = (open_classes + usize::from(character == '[')).saturating_sub((character == ']').into());
                loose.push(character);
            }
        }
    }
    (is_loosened || pattern.nfc().ne(pattern.chars())).then_some(loose)
}

impl Call<'_> {
    /// A sentence that points to a path which exists, and looks like that of a place where nothing does.
    pub(super) fn near_name(&self, place: &Place) -> Option<String> {
        let mut path = self.respelled(place)?;
        loop {
            let found = self.workspace.resolve(&name::escape(&path), Last::Link).ok()?;
            if found.stat.is_some() {
                let is_allowed =
                    [&path, &found.path].iter().all(|path| self.rules.judge(self.action, path) == Ruling::Allow);
                let spelled = spell(&self.show(&path), &self.show(&place.path));
                return is_allowed.then(|| {
                    format!("{spelled} exists, and differs only in Unicode normalisation or in the kind of space.")
                });
            }
            // Each round mends a later name than the last.
            path = self.respelled(&found).filter(|_| found.missing.len() < place.missing.len())?;
        }
    }

    /// The place's path, with the first name that is missing replaced by one that looks like it.
    fn respelled(&self, place: &Place) -> Option<PathBuf> {
        let mut names = place.missing.iter().chain([&place.name]);
        let missing = names.next()?.to_str().filter(|name| has_twins(name))?;
        let (wanted, entries) = (folded(missing), sys::entries(&place.dir).ok()?);
        let twins = entries.iter().filter_map(|(name, _)| name.to_str());
        let twin = twins.filter(|name| *name != missing && folded(name) == wanted).min()?;
        let mut path = place.path.ancestors().nth(place.missing.len() + 1)?.join(twin);
        path.extend(names);
        Some(path)
    }
}
