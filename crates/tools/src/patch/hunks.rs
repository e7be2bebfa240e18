//! Finding where hunks go in a text, and what they make of it.

use std::{collections::BTreeSet, ops::Range, time::Instant};

use palier_workspace::limits::SCAN_TIME;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Mark {
    Context,
    Removed,
    Added,
}

#[derive(Debug, PartialEq)]
struct Line {
    mark: Mark,
    /// Without its line feed, but with any carriage return.
    text: String,
    /// Whether it is the file's last line, and has no ending.
    is_unended: bool,
}

/// Lines to change, with the lines around them.
#[derive(Debug, Default, PartialEq)]
pub struct Hunk {
    /// How many lines are said to come before it.
    position: Option<usize>,
    /// Lines that come before it, in this order, such as those of a class and a method.
    anchors: Vec<String>,
    lines: Vec<Line>,
    /// How many lines it has of the old text, and of the new.
    pub(super) counts: [usize; 2],
    /// How many of its last lines were wholly empty in the patch.
    gap: usize,
    /// Whether it reaches to the end of the file.
    pub is_at_end: bool,
}

impl Hunk {
    /// Takes what follows `@@`, and gives the counts of old and new lines if it has them.
    pub(super) fn take_header(&mut self, header: &str) -> Option<[usize; 2]> {
        let range = |word: Option<&str>, sign| {
            let numbers = word?.strip_prefix(sign)?;
            let (start, count) = numbers.split_once(',').unwrap_or((numbers, "1"));
            start.parse::<usize>().ok().zip(count.parse().ok())
        };
        let mut words = header.split_whitespace();
        let Some(((start, old), (_, new))) = range(words.next(), '-').zip(range(words.next(), '+')) else {
            let anchor = header.trim_matches(|c: char| c == '@' || c.is_whitespace());
            self.anchors.extend((!anchor.trim_matches('.').is_empty()).then(|| header.trim().to_owned()));
            return None;
        };
        // An empty range is named by the line before it.
        self.position = Some(if old == 0 { start } else { start.saturating_sub(1) });
        Some([old, new])
    }

    /// Takes a line, if it belongs to a hunk. Editors strip the space from an empty line of context.
    pub(super) fn push(&mut self, line: &str) -> bool {
        let (mark, text) = match line.split_at_checked(1) {
            _ if line.is_empty() || line == "\r" => (Mark::Context, line),
            Some((" ", text)) => (Mark::Context, text),
            Some(("-", text)) => (Mark::Removed, text),
            Some(("+", text)) => (Mark::Added, text),
            Some(("\\", _)) => return self.lines.last_mut().map(|last| last.is_unended = true).is_some(),
            _ => return false,
        };
        self.counts[0] += usize::from(mark != Mark::Added);
        self.counts[1] += usize::from(mark != Mark::Removed);
        self.gap = if line.is_empty() { self.gap + 1 } else { 0 };
        self.lines.push(Line { mark, text: text.to_owned(), is_unended: false });
        true
    }

    /// Drops the empty lines at its end, which may only be the gap before the next part of the patch.
    pub(super) fn trim(&mut self) {
        self.lines.truncate(self.lines.len() - self.gap);
        self.counts = self.counts.map(|count| count - self.gap);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lines.is_empty()
    }

    /// Its text, if it only adds.
    pub(super) fn added_text(&self) -> Option<String> {
        let text = |line: &Line| line.text.clone() + if line.is_unended { "" } else { "\n" };
        self.lines.iter().map(|line| (line.mark == Mark::Added).then(|| text(line))).collect()
    }

    fn old_lines(&self) -> impl Iterator<Item = &Line> + Clone {
        self.lines.iter().filter(|line| line.mark != Mark::Added)
    }
}

/// A hunk that has no place in the text.
#[derive(Debug, PartialEq)]
pub struct Misfit {
    /// Its number, from 1.
    pub hunk: usize,
    pub why: String,
}

/// What hunks make of a text.
#[derive(Debug, Default)]
pub struct Fitted {
    /// The parts of the old text that are replaced, in order, each with what replaces it.
    pub edits: Vec<(Range<usize>, String)>,
    /// Whether a hunk fitted only when indentation was ignored.
    pub is_loose: bool,
}

impl Fitted {
    pub fn apply(&self, text: &str) -> String {
        let (mut new, mut done) = (String::with_capacity(text.len()), 0);
        for (part, replacement) in &self.edits {
            new.extend([&text[done..part.start], replacement]);
            done = part.end;
        }
        new + &text[done..]
    }
}

/// The ways to compare two lines, strictest first. None looks at line endings, or at a byte order mark.
const COMPARED: [fn(&str) -> &str; 3] = [|line| line, str::trim_end, str::trim];

fn bare(line: &str) -> &str {
    let line = line.strip_suffix('\n').unwrap_or(line);
    line.strip_suffix('\r').unwrap_or(line).trim_start_matches('\u{feff}')
}

/// Finds a place for each hunk. Nothing is looked for after the `deadline`.
pub fn fit(text: &str, hunks: &[Hunk], deadline: Instant) -> Result<Fitted, Misfit> {
    let mut file = Text { lines: text.split_inclusive('\n').collect(), placed: BTreeSet::new(), deadline };
    // Where the last hunk ended, and how far it was from where it was said to be.
    let (mut fitted, mut after, mut drift) = (Fitted::default(), 0, 0);
    for (index, hunk) in hunks.iter().enumerate() {
        // A hunk that changes nothing is there to say what the next one comes after.
        let may_go_back = index > 0 && hunks[index - 1].lines.iter().any(|line| line.mark != Mark::Context);
        let found = match hunk.position {
            Some(position) => file.find(hunk, Wanted::Near(position.saturating_add_signed(drift))),
            None => match file.find(hunk, Wanted::FirstAfter(after)) {
                Err(why) if may_go_back => file.find(hunk, Wanted::Only).or(Err(why)),
                found => found,
            },
        };
        let is_late = Instant::now() >= deadline;
        let found = if is_late { Err(format!("the search for its place took over {SCAN_TIME:?}")) } else { found };
        let (start, is_loose) = found.map_err(|why| Misfit { hunk: index + 1, why })?;
        drift = hunk.position.map_or(drift, |position| start.wrapping_sub(position).cast_signed());
        after = start + hunk.counts[0];
        fitted.is_loose |= is_loose;
        file.placed.insert((start, after, index));
    }
    let (mut line, mut offset) = (0, 0);
    for &(start, _, index) in &file.placed {
        offset += file.lines[line..start].iter().map(|line| line.len()).sum::<usize>();
        line = start;
        file.edit(&hunks[index], line, offset, &mut fitted.edits);
    }
    Ok(fitted)
}

/// Which of the places that a hunk fits is taken.
#[derive(Clone, Copy)]
enum Wanted {
    Near(usize),
    FirstAfter(usize),
    /// None, if there are several.
    Only,
}

struct Text<'a> {
    /// With their endings.
    lines: Vec<&'a str>,
    /// The hunks that have a place, each as its first line, the line after its last, and its index.
    placed: BTreeSet<(usize, usize, usize)>,
    deadline: Instant,
}

impl Text<'_> {
    /// The line at which a hunk starts, and whether it fits there only with its indentation ignored.
    fn find(&self, hunk: &Hunk, wanted: Wanted) -> Result<(usize, bool), String> {
        let mut after = if let Wanted::FirstAfter(line) = wanted { line } else { 0 };
        let mut from = after;
        for anchor in &hunk.anchors {
            // The hunk may repeat its anchor as its first line.
            from = self.find_anchor(anchor, after).ok_or_else(|| format!("no line is {anchor:.200?}, for its `@@`"))?;
            after = from + 1;
        }
        let old = Vec::from_iter(hunk.old_lines().map(|line| bare(&line.text)));
        let Some(last) = self.lines.len().checked_sub(old.len()) else { return Err(self.explain(&old)) };
        if old.is_empty() {
            let start = match wanted {
                Wanted::Near(line) => line.min(last),
                _ if hunk.anchors.is_empty() || hunk.is_at_end => last,
                _ => after,
            };
            return self.is_free(start, 0).then_some((start, false)).ok_or("it lies inside an earlier hunk".into());
        }
        let is_at_end = hunk.is_at_end || hunk.old_lines().any(|line| line.is_unended);
        let starts = if is_at_end { last.max(from) } else { from }..last + 1;
        // Outward from the line that is nearest, or else forward.
        let middle = if let Wanted::Near(line) = wanted { line.min(last).max(starts.start) } else { starts.start };
        for (way, compared) in COMPARED.iter().enumerate() {
            let is_same = |(line, wanted): (&&str, &&str)| compared(bare(line)) == compared(wanted);
            let in_time = (0..starts.len()).take_while(|step| step % 64 != 0 || Instant::now() < self.deadline);
            let tried = in_time.flat_map(|step| [Some(middle + step), middle.checked_sub(step + 1)]).flatten();
            let mut fits = tried.filter(|start| {
                starts.contains(start)
                    && self.lines[*start..].iter().zip(&old).all(is_same)
                    && self.is_free(*start, old.len())
            });
            match fits.next() {
                Some(_) if matches!(wanted, Wanted::Only) && fits.next().is_some() => break,
                Some(start) => return Ok((start, way == COMPARED.len() - 1)),
                None => {}
            }
        }
        Err(self.explain(&old))
    }

    /// The first line from `after` on that is the anchor, or else that starts with its words.
    fn find_anchor(&self, anchor: &str, after: usize) -> Option<usize> {
        let is_in_word = |character: char| character.is_alphanumeric() || character == '_';
        let ends_a_word = |rest: &str| !(rest.starts_with(is_in_word) && anchor.ends_with(is_in_word));
        let lines =
            || self.lines[after..].iter().map(|line| line.trim()).take_while(|_| Instant::now() < self.deadline);
        let whole = lines().position(|line| line == anchor);
        Some(after + whole.or_else(|| lines().position(|line| line.strip_prefix(anchor).is_some_and(ends_a_word)))?)
    }

    /// Whether these lines belong to no hunk yet.
    fn is_free(&self, start: usize, length: usize) -> bool {
        self.placed.range(..(start + length, 0, 0)).next_back().is_none_or(|(_, end, _)| *end <= start)
    }

    /// Says how far the best attempt at `old` came.
    fn explain(&self, old: &[&str]) -> String {
        let alike = |start: usize| {
            let pairs =
                || self.lines[start..].iter().map(|line| bare(line).trim()).zip(old.iter().map(|line| line.trim()));
            let count = pairs().take_while(|(line, wanted)| line == wanted).count();
            let shared =
                |(line, wanted): (&str, &str)| line.bytes().zip(wanted.bytes()).take_while(|(a, b)| a == b).count();
            (count, pairs().nth(count).map_or(0, shared))
        };
        let in_time = (0..self.lines.len()).rev().take_while(|_| Instant::now() < self.deadline);
        let ((count, shared), start) =
            in_time.map(|start| (alike(start), start)).max_by_key(|it| it.0).unwrap_or_default();
        // Spelled out, since two lines that differ can look the same.
        let quoted = |line: &str| format!("\"{:.200}\"", bare(line).escape_default().to_string());
        match (old.get(count), self.lines.get(start + count)) {
            (None, _) => {
                format!("its lines are at line {}, which its `@@`, its end or another hunk rules out", start + 1)
            }
            (Some(wanted), Some(line)) if count > 0 || 2 * shared >= wanted.trim().len() => {
                format!("it has {} where line {} is {}", quoted(wanted), start + count + 1, quoted(line))
            }
            (Some(wanted), _) => format!("the file has no line {}", quoted(wanted)),
        }
    }

    /// Adds an edit for each run of changed lines in a hunk that starts at line `at`, which is at byte `offset`.
    ///
    /// A new line ends like the line that it replaces, or else like its neighbour, unless it spells out a carriage
    /// return. A hunk that spells out one in the old text chooses all of its endings itself.
    fn edit(&self, hunk: &Hunk, mut at: usize, mut offset: usize, edits: &mut Vec<(Range<usize>, String)>) {
        let is_literal = hunk.old_lines().any(|line| line.text.ends_with('\r'));
        for run in hunk.lines.chunk_by(|a, b| (a.mark == Mark::Context) == (b.mark == Mark::Context)) {
            let old = &self.lines[at..][..run.iter().filter(|line| line.mark != Mark::Added).count()];
            let part = offset..offset + old.iter().map(|line| line.len()).sum::<usize>();
            let before = at.checked_sub(1).map(|at| self.lines[at]);
            (at, offset) = (at + old.len(), part.end);
            if run[0].mark == Mark::Context {
                continue;
            }
            let ended = |line: &&str| line.ends_with('\n');
            let like = |index: usize| {
                let replaced = old.iter().copied().take(index + 1).rfind(ended);
                replaced.or(before.filter(ended)).or(self.lines.first().copied()).unwrap_or_default()
            };
            let ending = |index| if like(index).ends_with("\r\n") { "\r\n" } else { "\n" };
            let mut new = String::new();
            for (index, line) in run.iter().filter(|line| line.mark == Mark::Added).enumerate() {
                let (text, ending) =
                    (&*line.text, if is_literal || line.text.ends_with('\r') { "\n" } else { ending(index) });
                let text = if part.start == 0 && index == 0 { text.trim_start_matches('\u{feff}') } else { text };
                new.extend([text, if line.is_unended { "" } else { ending }]);
            }
            // A file that has no final line ending still has none, unless the hunk speaks of that.
            let is_unended = at == self.lines.len() && self.lines.last().is_some_and(|last| !ended(last));
            if is_unended && !new.is_empty() {
                if !hunk.lines.iter().any(|line| line.is_unended) {
                    new.truncate(new.len() - if new.ends_with("\r\n") { 2 } else { 1 });
                }
                new.insert_str(0, if old.is_empty() { ending(0) } else { "" });
            }
            edits.push((part, new));
        }
    }
}
