//! Searching one file.

use std::{
    io::{self, Read},
    time::Instant,
};

use grep_matcher::Matcher;
use grep_regex::{RegexMatcher, RegexMatcherBuilder};
use grep_searcher::{BinaryDetection, Searcher, SearcherBuilder, Sink, SinkContext, SinkMatch};
use palier_types::v1::{ErrorCode, GrepArgs, GrepMatch};

use crate::files::{encoding, near};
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
    /// Once this thread has found a match, or a near one, it looks for no more near ones.
    has_found: bool,
}

/// What a call searches for, and its bounds.
#[derive(Clone)]
pub struct Query {
    matcher: RegexMatcher,
    /// Matches what looks like a match. It can miss a true one, as for `[^ ]`.
    loose: Option<RegexMatcher>,
    pattern: String,
    named: Option<Encoding>,
    context: usize,
    pub most: usize,
    pub deadline: Instant,
}

impl Query {
    pub fn new(args: &GrepArgs) -> Result<Self, Failure> {
        let mut builder = RegexMatcherBuilder::new();
        builder
            .case_insensitive(args.ignore_case())
            .multi_line(true)
            // In this order, `$` matches before a CRLF while lines are still split at LF.
            .crlf(true)
            .line_terminator(Some(b'\n'))
            .size_limit(32 << 20)
            .dfa_size_limit(16 << 20);
        let loose = near::loosen(&args.pattern, args.fixed()).and_then(|loose| builder.build(&loose).ok());
        let matcher = builder.fixed_strings(args.fixed()).build(&args.pattern).map_err(|error| {
            let mut reason = error.to_string();
            reason.drain(..reason.floor_char_boundary(reason.len().saturating_sub(2000)));
            Failure::Error(
                ErrorCode::InvalidArgument,
                format!(
                    "`pattern` is not valid: {reason}\nPatterns match within one line. For literal text, set `fixed`."
                ),
            )
        })?;
        Ok(Self {
            matcher,
            loose,
            pattern: args.pattern.clone(),
            named: encoding::named(args.encoding())?,
            context: args.context() as usize,
            most: args.max_matches.unwrap_or(DEFAULT_MATCHES) as usize,
            deadline: Instant::now() + SCAN_TIME,
        })
    }

    pub fn searchers(&self) -> Searchers {
        let mut builder = SearcherBuilder::new();
        builder.binary_detection(BinaryDetection::quit(0)).bom_sniffing(false);
        Searchers {
            scout: builder.line_number(false).build(),
            full: builder.line_number(true).before_context(self.context).after_context(self.context).build(),
            has_found: false,
        }
    }

    /// Whether this much is more than a result can hold. Searches go one match past the limit, to know of more.
    pub fn overflows(&self, matches: usize, weight: usize) -> bool {
        matches > self.most || weight > MAX_RESULT_BYTES
    }

    /// Adds a file's matches to `found`, and gives the encoding in which it was searched, unless it is binary.
    pub fn search(
        &self,
        searchers: &mut Searchers,
        opened: &Opened,
        path: impl Fn() -> String,
        found: &mut Found,
    ) -> io::Result<Option<Encoding>> {
        let reader = |encoding: Encoding| {
            encoding.reader(opened).map(|inner| Bounded { inner, deadline: self.deadline, line: 0 })
        };
        let loose = self.loose.as_ref().filter(|_| !searchers.has_found);
        let mut may_match = |encoding| {
            let mut any = AnyMatch(false);
            for matcher in [&self.matcher].into_iter().chain(loose) {
                if !any.0 {
                    searchers.scout.search_reader(matcher, reader(encoding)?, &mut any)?;
                }
            }
            io::Result::Ok(any.0)
        };
        let is_scouted = opened.stat.size <= MAX_SCOUTED_BYTES;
        // To be sure of a large file's encoding takes a pass over it, which an ASCII pattern needs only once it matches.
        let is_taken_for_utf8 = is_scouted
            && !opened.is_whole()
            && self.named.is_none()
            && self.pattern.is_ascii()
            && text::starts_as_utf8(opened);
        if is_taken_for_utf8 && !may_match(Encoding::UTF_8)? {
            return Ok(Some(Encoding::UTF_8));
        }
        let Some(encoding) = Encoding::of_file(opened, self.named)? else { return Ok(None) };
        let is_slice = encoding == Encoding::UTF_8 && opened.is_whole();
        let is_hopeless = !is_slice && is_scouted && !is_taken_for_utf8 && !may_match(encoding)?;
        let mut search = |matcher, lines: &mut Lines| match is_slice {
            _ if is_hopeless => Ok(()),
            true => searchers.full.search_slice(matcher, &opened.head, lines),
            false => searchers.full.search_reader(matcher, reader(encoding)?, lines),
        };
        let collector =
            |matcher, matches, weight| Lines { query: self, matcher, lines: Vec::new(), matches, weight, last: None };
        let mut lines = collector(&self.matcher, found.matches.len(), found.weight);
        let searched = search(&self.matcher, &mut lines);
        if let Some(loose) = loose.filter(|_| lines.lines.is_empty() && searched.is_ok() && is_scouted) {
            // It starts out full, so it stops at the first.
            let mut near = collector(loose, self.most, 0);
            search(loose, &mut near)?;
            found.near = near.lines.iter().find(|line| line.matches).map(|Line { number, text, .. }| {
                format!(
                    "Nothing matches exactly, but line {number} of {} differs only in Unicode normalisation or in \
                     the kind of space: {}.",
                    path(),
                    near::spell(text, &self.pattern)
                )
            });
        }
        searchers.has_found |= !lines.lines.is_empty() || found.near.is_some();
        // A wrong guess can be the reason why there is no match.
        if encoding != Encoding::UTF_8 && (!lines.lines.is_empty() || encoding.is_guess && !self.pattern.is_ascii()) {
            found.decoded.push(format!(
                "{} ({}{})",
                path(),
                encoding.label(),
                if encoding.is_guess { ", a guess" } else { "" }
            ));
        }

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
        searched.map(|()| Some(encoding))
    }
}

/// Matches, and what they weigh in a result.
#[derive(Default)]
pub struct Found {
    pub matches: Vec<GrepMatch>,
    pub weight: usize,
    /// A sentence that points to the first near match.
    pub near: Option<String>,
    /// The files that are not plain UTF-8 and bear on the result, each with its encoding.
    pub decoded: Vec<String>,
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
    matcher: &'a RegexMatcher,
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
        let focus = long.then(|| self.matcher.find(bytes).ok()?).flatten().map_or(0, |found| found.start());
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
    [mark(start > 0), &String::from_utf8_lossy(&line[start..end]), mark(end < line.len())].concat()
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
