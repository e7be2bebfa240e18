//! Unified diffs, in bounded time and memory. A diff may be longer than it need be, but is never wrong.

use std::time::{Duration, Instant};

use bstr::ByteSlice;
use palier_types::escape;
use similar::DiffTag;
use similar::algorithms::{Capture, Compact, Replace, myers};

const CONTEXT: usize = 3;
/// Comparing takes memory for each line. Past this many, the changed part is shown as replaced whole.
const MAX_COMPARED_LINES: usize = 500_000;
const PATIENCE: Duration = Duration::from_millis(500);

/// The diff from `old`, or from no file, to `new`, or to no file. It stops growing once it is longer than `most` bytes.
pub fn unified(path: &str, old: Option<&str>, new: Option<&str>, most: usize) -> String {
    let path = escape::line(path.trim_start_matches('/'));
    let from = if old.is_some() { format!("a/{path}") } else { "/dev/null".into() };
    let to = if new.is_some() { format!("b/{path}") } else { "/dev/null".into() };
    let mut text = format!("--- {from}\n+++ {to}\n").into_bytes();
    add_hunks(&mut text, old.unwrap_or_default().as_bytes(), new.unwrap_or_default().as_bytes(), most);
    String::from_utf8(text).expect("it is made of whole lines of text")
}

/// Adds the hunks that lead from `old` to `new`, until `text` is longer than `most` bytes.
pub(crate) fn add_hunks(text: &mut Vec<u8>, old: &[u8], new: &[u8], most: usize) {
    let mut diff = Diff { text, most };
    let (skipped, old, new) = trim(old, new);
    let (old_count, new_count) = (lines(old).count(), lines(new).count());
    if old_count + new_count > MAX_COMPARED_LINES {
        diff.header((skipped, old_count), (skipped, new_count));
        diff.push(b'-', lines(old));
        diff.push(b'+', lines(new));
        return;
    }
    let (old, new): (Vec<_>, Vec<_>) = (lines(old).collect(), lines(new).collect());
    // Naming the algorithm by a value would compile all the others too.
    let (mut steps, deadline) = (Compact::new(Replace::new(Capture::new()), &old, &new), Instant::now() + PATIENCE);
    let Ok(()) = myers::diff_deadline(&mut steps, &old, 0..old.len(), &new, 0..new.len(), Some(deadline));
    for hunk in similar::group_diff_ops(steps.into_inner().into_inner().into_ops(), CONTEXT) {
        let Some(first) = hunk.first() else { continue };
        diff.header(
            (skipped + first.old_range().start, hunk.iter().map(|step| step.old_range().len()).sum()),
            (skipped + first.new_range().start, hunk.iter().map(|step| step.new_range().len()).sum()),
        );
        for (tag, old_range, new_range) in hunk.iter().map(|step| step.as_tag_tuple()) {
            if tag == DiffTag::Equal {
                diff.push(b' ', old[old_range].iter().copied());
            } else {
                diff.push(b'-', old[old_range].iter().copied());
                diff.push(b'+', new[new_range].iter().copied());
            }
        }
    }
}

fn lines(text: &[u8]) -> impl DoubleEndedIterator<Item = &[u8]> {
    text.lines_with_terminator()
}

/// Drops the lines that both texts start and end with, but for the context, and says how many went from the start.
fn trim<'a>(old: &'a [u8], new: &'a [u8]) -> (usize, &'a [u8], &'a [u8]) {
    let same = |(a, b): &(&[u8], &[u8])| a == b;
    let leading = lines(old).zip(lines(new)).take_while(same).count();
    let start_of = |line: usize| lines(old).take(line).map(<[u8]>::len).sum::<usize>();
    let (skipped, split) = (leading.saturating_sub(CONTEXT), start_of(leading));
    let trailing = lines(&old[split..]).rev().zip(lines(&new[split..]).rev()).take_while(same).count();
    let tail: usize = lines(old).rev().take(trailing.saturating_sub(CONTEXT)).map(<[u8]>::len).sum();
    let start = start_of(skipped);
    (skipped, &old[start..old.len() - tail], &new[start..new.len() - tail])
}

struct Diff<'t> {
    text: &'t mut Vec<u8>,
    most: usize,
}

impl Diff<'_> {
    /// Each side is the number of lines before the hunk, and the number in it.
    fn header(&mut self, old: (usize, usize), new: (usize, usize)) {
        let range = |(before, length): (usize, usize)| format!("{},{length}", before + usize::from(length > 0));
        if self.text.len() <= self.most {
            self.text.extend(format!("@@ -{} +{} @@\n", range(old), range(new)).bytes());
        }
    }

    fn push<'a>(&mut self, sign: u8, lines: impl Iterator<Item = &'a [u8]>) {
        for line in lines {
            if self.text.len() > self.most {
                return;
            }
            self.text.push(sign);
            self.text.extend_from_slice(line);
            if !line.ends_with(b"\n") {
                self.text.extend_from_slice(b"\n\\ No newline at end of file\n");
            }
        }
    }
}
