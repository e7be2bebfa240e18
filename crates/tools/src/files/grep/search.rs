//! Searching one file.

use std::{
    io::{self, Read},
    time::Instant,
};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use palier_types::v1::{GrepArgs, GrepMatch};

use palier_workspace::{
    Failure,
    limits::{DEFAULT_MATCHES, MAX_LINE_BYTES, MAX_RESULT_BYTES, MAX_WINDOW_BYTES, SCAN_TIME},
    sys::Opened,
    text::{self, Encoding},
};

/// A larger file is not worth the risk of reading it twice.
const MAX_SCOUTED_BYTES: u64 = 32 << 20;

/// One thread's buffers.
pub struct Searchers {
    /// It counts no lines. In a file that is read in pieces they must be counted as it goes, and most have no match.
    scout: Searcher,
    full: Searcher,
}

/// What a call searches for, and its bounds.
#[derive(Clone)]
pub struct Query {
    matcher: RegexMatcher,
    context: usize,
    pub most: usize,
    pub deadline: Instant,
    /// Only a pattern that is not ASCII is worth a pass over a large file to be sure of its encoding.
    ascii: bool,
}

impl Query {
    pub fn new(args: &GrepArgs) -> Result<Self, Failure> {
        let matcher = RegexMatcherBuilder::new()
            .case_insensitive(args.ignore_case())
            .fixed_strings(args.fixed())
            .multi_line(true)
            // In this order, `$` matches before a CRLF while lines are still split at LF.
            .crlf(true)
            .line_terminator(Some(b'\n'))
            .size_limit(32 << 20)
            .dfa_size_limit(16 << 20)
            .build(&args.pattern)
            .map_err(|error| {
                let mut reason = error.to_string();
                reason.drain(..reason.floor_char_boundary(reason.len().saturating_sub(2000)));
                Failure::Error(format!(
                    "`pattern` is not valid: {reason}\nPatterns match within one line. For literal text, set `fixed`."
                ))
            })?;
        Ok(Self {
            matcher,
            context: args.context() as usize,
            most: args.max_matches.unwrap_or(DEFAULT_MATCHES) as usize,
            deadline: Instant::now() + SCAN_TIME,
            ascii: args.pattern.is_ascii(),
        })
    }

    pub fn searchers(&self) -> Searchers {
        let mut builder = SearcherBuilder::new();
        builder.binary_detection(BinaryDetection::quit(0)).bom_sniffing(false);
        Searchers {
            scout: builder.line_number(false).build(),
            full: builder.line_number(true).before_context(self.context).after_context(self.context).build(),
        }
    }

    /// Whether this much is more than a result can hold. Searches go one match past the limit, to know of more.
    pub fn overflows(&self, matches: usize, weight: usize) -> bool {
        matches > self.most || weight > MAX_RESULT_BYTES
    }

    /// Adds a file's matches to `found`, and says whether the file is text.
    pub fn search(
        &self,
        searchers: &mut Searchers,
        opened: &Opened,
        path: impl Fn() -> String,
        found: &mut Found,
    ) -> io::Result<bool> {
        let encoding = if self.ascii { Encoding::of_head(opened) } else { Encoding::of_file(opened)? };
        let Some(encoding) = encoding else { return Ok(false) };
        let mut lines =
            Lines { query: self, lines: Vec::new(), matches: found.matches.len(), weight: found.weight, last: None };
        let searched = if encoding == Encoding::Utf8 && opened.is_whole() {
            searchers.full.search_slice(&self.matcher, &opened.head, &mut lines)
        } else {
            let reader = || encoding.reader(opened).map(|inner| Bounded { inner, deadline: self.deadline, line: 0 });
            if opened.stat.size <= MAX_SCOUTED_BYTES {
                let mut any = AnyMatch(false);
                searchers.scout.search_reader(&self.matcher, reader()?, &mut any)?;
                if !any.0 {
                    return Ok(true);
                }
            }
            searchers.full.search_reader(&self.matcher, reader()?, &mut lines)
        };

        let lines = lines.lines;
        for (at, line) in lines.iter().enumerate().filter(|(_, line)| line.matches) {
            if self.overflows(found.matches.len(), found.weight) {
                break;
            }
            let texts = |lines: &[Line]| lines.iter().map(|line| line.text.clone()).collect();
            // The searcher gave the whole context of every match, so the neighbours here are those in the file.
            let before = texts(&lines[at.saturating_sub(self.context)..at]);
            let after = texts(&lines[at + 1..lines.len().min(at + 1 + self.context)]);
            found.push(GrepMatch { path: path(), line: line.number, text: line.text.clone(), before, after });
        }
        searched.map(|()| true)
    }
}

/// Matches, and what they weigh in a result.
#[derive(Default)]
pub struct Found {
    pub matches: Vec<GrepMatch>,
    pub weight: usize,
}

impl Found {
    pub fn push(&mut self, found: GrepMatch) {
        let texts = [&found.path, &found.text].into_iter().chain(&found.before).chain(&found.after);
        self.weight += texts.map(|text| text::weight(text)).sum::<usize>() + 48;
        self.matches.push(found);
    }
}

/// Stops at the first match.
struct AnyMatch(bool);

impl Sink for AnyMatch {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, _: &SinkMatch) -> io::Result<bool> {
        self.0 = true;
        Ok(false)
    }
}

struct Line {
    number: u64,
    text: String,
    matches: bool,
}

/// Collects matching lines and their context, until a result could hold no more.
struct Lines<'a> {
    query: &'a Query,
    lines: Vec<Line>,
    matches: usize,
    weight: usize,
    /// The last line that is needed, once that is known.
    last: Option<u64>,
}

impl Lines<'_> {
    fn push(&mut self, number: Option<u64>, bytes: &[u8], matches: bool) -> bool {
        let number = number.unwrap_or_default();
        let bytes = bytes.strip_suffix(b"\n").map_or(bytes, |line| line.strip_suffix(b"\r").unwrap_or(line));
        let long = matches && bytes.len() > MAX_WINDOW_BYTES;
        let focus = long.then(|| self.query.matcher.find(bytes).ok()?).flatten().map_or(0, |found| found.start());
        let text = window(bytes, focus);
        self.weight += text.len();
        self.matches += usize::from(matches);
        self.lines.push(Line { number, text, matches });
        if matches && self.last.is_none() && self.query.overflows(self.matches, self.weight) {
            self.last = Some(number + self.query.context as u64);
        }
        self.last.is_none_or(|last| number < last)
    }
}

impl Sink for Lines<'_> {
    type Error = io::Error;

    fn matched(&mut self, _: &Searcher, line: &SinkMatch) -> io::Result<bool> {
        Ok(self.push(line.line_number(), line.bytes(), true))
    }

    fn context(&mut self, _: &Searcher, line: &SinkContext) -> io::Result<bool> {
        Ok(self.push(line.line_number(), line.bytes(), false))
    }
}

/// A short line whole, or the part of a long one around `focus`, with `…` where it was cut.
fn window(line: &[u8], focus: usize) -> String {
    let start = focus.saturating_sub(MAX_WINDOW_BYTES / 3).min(line.len().saturating_sub(MAX_WINDOW_BYTES));
    let end = text::character_start(line, line.len().min(start + MAX_WINDOW_BYTES));
    let start = text::character_start(line, start);
    let mark = |cut| if cut { "…" } else { "" };
    [mark(start > 0), &text::lenient(&line[start..end]), mark(end < line.len())].concat()
}

/// Fails at the deadline, and on a line that would make the searcher's buffer grow without end.
struct Bounded<R> {
    inner: R,
    deadline: Instant,
    /// The length so far of the line being read.
    line: usize,
}

impl<R: Read> Read for Bounded<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if Instant::now() > self.deadline {
            return Err(io::Error::other("the time ran out"));
        }
        if self.line > MAX_LINE_BYTES {
            return Err(io::Error::other(format!("it has a line of more than {MAX_LINE_BYTES} bytes")));
        }
        let room = buffer.len().min(1 << 20);
        let count = self.inner.read(&mut buffer[..room])?;
        self.line = memchr::memrchr(b'\n', &buffer[..count]).map_or(self.line + count, |at| count - at - 1);
        Ok(count)
    }
}
