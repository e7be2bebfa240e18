//! Replacing text in text, with every other byte left alone.
//!
//! Models type `\n` whatever a file uses. So unless the search spells out a `\r`, it runs on a copy with plain
//! newlines, and the replacement takes the line endings of the text that it replaces.

use std::{borrow::Cow, ops::Range};

use memchr::{memchr, memchr_iter, memmem};
use palier_types::v1::EditFileArgs;

use palier_workspace::{Failure, limits::MAX_FILE_BYTES};

const MAX_LINES_NAMED: usize = 20;
/// Decoding makes up to three bytes of one, so text up to this size may still encode within the limit.
const MAX_TEXT_BYTES: usize = 3 * MAX_FILE_BYTES;

pub enum Miss {
    Absent,
    Ambiguous { times: usize, lines: Vec<usize> },
    TooLarge,
    Unwritable(Failure),
}

/// The new text, and the number of replacements. `each` is given the place in `text` of each, and what goes there.
pub fn replace(
    text: &str,
    args: &EditFileArgs,
    mut each: impl FnMut(Range<usize>, &str) -> Result<(), Failure>,
) -> Result<(String, u64), Miss> {
    let search = args.old_string.as_str();
    let adapt = !search.contains('\r') && text.contains("\r\n");
    let plain = if adapt { Cow::Owned(text.replace("\r\n", "\n")) } else { Cow::Borrowed(text) };
    let finder = memmem::Finder::new(search);
    let first = finder.find(plain.as_bytes()).ok_or(Miss::Absent)?;
    if !args.replace_all()
        // The second may overlap the first.
        && let Some(gap) = finder.find(&plain.as_bytes()[first + 1..])
    {
        let second = first + 1 + gap;
        let mut starts = [first].into_iter().chain(finder.find_iter(&plain.as_bytes()[second..]).map(|at| second + at));
        let lines: Vec<_> = starts.by_ref().take(MAX_LINES_NAMED).map(|at| line_of(&plain, at)).collect();
        return Err(Miss::Ambiguous { times: lines.len() + starts.count(), lines });
    }

    let mut new = String::with_capacity(text.len());
    let mut endings = Endings { text: text.as_bytes(), next: None };
    let (mut done, mut plain_done, mut replacements) = (0, 0, 0);
    for at in finder.find_iter(plain.as_bytes()) {
        let advance = |from: usize, by: usize| if adapt { skip_plain(text.as_bytes(), from, by) } else { from + by };
        let start = advance(done, at - plain_done);
        let end = advance(start, search.len());
        new.push_str(&text[done..start]);
        let kept = new.len();
        if adapt {
            push_adapted(&mut new, &args.new_string, &text[start..end], endings.of_line_at(start));
        } else {
            new.push_str(&args.new_string);
        }
        if new.len() > MAX_TEXT_BYTES {
            return Err(Miss::TooLarge);
        }
        each(start..end, &new[kept..]).map_err(Miss::Unwritable)?;
        (done, plain_done, replacements) = (end, at + search.len(), replacements + 1);
    }
    new.push_str(&text[done..]);
    Ok((new, replacements))
}

/// Moves on by `count` bytes, with a CRLF counting as one.
fn skip_plain(text: &[u8], from: usize, count: usize) -> usize {
    (0..count).fold(from, |at, _| at + if text[at..].starts_with(b"\r\n") { 2 } else { 1 })
}

/// Each line of the replacement ends like the line that it replaces, and any further ones like the last of those.
fn push_adapted(new: &mut String, replacement: &str, replaced: &str, mut ending: &'static str) {
    let mut old_lines = replaced.split_inclusive('\n').filter(|line| line.ends_with('\n'));
    for line in replacement.split_inclusive('\n') {
        if let Some(old) = old_lines.next() {
            ending = if old.ends_with("\r\n") { "\r\n" } else { "\n" };
        }
        match line.strip_suffix('\n') {
            Some(bare) if !bare.ends_with('\r') => new.extend([bare, ending]),
            _ => new.push_str(line),
        }
    }
}

/// Finds line endings for rising offsets, without searching a long line once for each match in it.
struct Endings<'a> {
    text: &'a [u8],
    /// Where the line that was last asked about ends, and how.
    next: Option<(usize, &'static str)>,
}

impl Endings<'_> {
    /// A last line with no ending goes by the line before it.
    fn of_line_at(&mut self, at: usize) -> &'static str {
        if let Some((_, ending)) = self.next.filter(|(end, _)| at <= *end) {
            return ending;
        }
        let end = memchr(b'\n', &self.text[at..]).map(|distance| at + distance);
        let newline = end.or_else(|| memchr::memrchr(b'\n', self.text)).unwrap_or(0);
        let ending = if self.text[..newline].ends_with(b"\r") { "\r\n" } else { "\n" };
        self.next = Some((end.unwrap_or(usize::MAX), ending));
        ending
    }
}

fn line_of(text: &str, at: usize) -> usize {
    memchr_iter(b'\n', &text.as_bytes()[..at]).count() + 1
}
