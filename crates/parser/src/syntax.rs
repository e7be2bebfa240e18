//! Finds the simple commands of a command line, with tree-sitter's grammar for bash.
//!
//! That grammar is made for editors and is more forgiving than bash. Wherever the two could read a line differently,
//! the line is marked ambiguous.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use palier_policy::script::{Command, Coverage, Script, Word};
use tree_sitter::{Node, ParseOptions, ParseState, Parser, Tree};

use crate::heredoc::{self, Heredoc};
use crate::{prefix, word, wrappers};

/// The most text parsed for one line, scripts within it (`bash -c`, `eval`) included.
const MAX_BYTES: usize = 128 << 10;
/// The most commands in one line: each is compared with every rule.
const MAX_COMMANDS: usize = 1024;
/// Error recovery can take far more than linear time.
const MAX_TIME: Duration = Duration::from_millis(500);

/// Redirections that neither read nor write anything, without their spaces.
const HARMLESS: &[&str] =
    &["2>&1", "1>&2", ">&2", ">/dev/null", "1>/dev/null", "2>/dev/null", "&>/dev/null", "</dev/null"];

/// Describes a command line. Whatever is too long, too slow or malformed is reported as unread.
pub fn parse(line: &str) -> Script {
    let Some(mut budget) = MAX_BYTES.checked_sub(line.len()) else { return Script::UNREAD };
    let deadline = Instant::now() + MAX_TIME;
    let (mut found, mut pending) = (Findings::default(), Vec::new());
    found.read(line, deadline, &mut pending);
    let own = found.commands.len();
    while let Some(inner) = pending.pop() {
        let Some(left) = budget.checked_sub(inner.len() + 1).filter(|_| Instant::now() < deadline) else {
            found.has_unread_code = true;
            break;
        };
        budget = left;
        found.read(&inner, deadline, &mut pending);
    }
    let coverage = match found {
        Findings { has_unread_code: true, .. } => Coverage::Unread,
        Findings { ambiguous: true, .. } => Coverage::Ambiguous,
        Findings { compound: true, .. } => Coverage::Complete,
        _ => Coverage::Plain { own },
    };
    Script { commands: found.commands, coverage }
}

/// What has been found in a line so far.
#[derive(Default)]
struct Findings {
    commands: Vec<Command>,
    /// It has more than simple commands, operators and harmless redirections.
    compound: bool,
    /// It may run a command that is not in `commands`.
    ambiguous: bool,
    /// It could not be parsed, or hands a shell code that is not in `commands`.
    has_unread_code: bool,
}

impl Findings {
    /// Visits every node with a cursor, since a hostile line nests deeper than any stack.
    fn read(&mut self, source: &str, deadline: Instant, pending: &mut Vec<String>) {
        let Some(tree) = syntax_tree(source, deadline) else {
            self.has_unread_code = true;
            return;
        };
        let root = tree.root_node();
        self.has_unread_code |= root.has_error();
        // To the grammar a carriage return or a form feed is a space. To bash it is a letter.
        self.ambiguous |= source.contains(|c: char| c.is_control() && c != '\n' && c != '\t')
            || !is_blank(source.get(..root.start_byte()), true)
            || !is_blank(source.get(root.end_byte()..), true);
        let mut cursor = root.walk();
        loop {
            if self.commands.len() > MAX_COMMANDS || Instant::now() > deadline {
                self.has_unread_code = true;
                return;
            }
            let descend = self.visit(cursor.node(), source, pending);
            if !(descend && cursor.goto_first_child()) {
                while !cursor.goto_next_sibling() {
                    if !cursor.goto_parent() {
                        return;
                    }
                }
            }
        }
    }

    /// Takes note of one node, and says whether its children matter.
    fn visit(&mut self, node: Node<'_>, source: &str, pending: &mut Vec<String>) -> bool {
        let text = source.get(node.byte_range()).unwrap_or_default();
        match node.kind() {
            "program" | "list" | "pipeline" => self.ambiguous |= !has_blank_gaps(node, source, true),
            "redirected_statement" => self.ambiguous |= !has_blank_gaps(node, source, false),
            "command" | "declaration_command" | "unset_command" => {
                self.ambiguous |= !has_blank_gaps(node, source, false);
                self.compound |= node.kind() != "command";
                self.add_command(node, source, pending);
            }
            "file_redirect" => {
                // The grammar takes `push` in `git >/dev/null push` for a second file. It is an argument.
                self.ambiguous |= node.children_by_field_name("destination", &mut node.walk()).count() > 1;
                self.compound |= !HARMLESS.contains(&text.replace(' ', "").as_str());
            }
            "heredoc_redirect" => {
                self.compound |= !self.is_message(node, source);
                self.ambiguous |= node.child_by_field_name("argument").is_some() || heredoc_may_run(node, source);
            }
            "heredoc_body" | "heredoc_start" | "heredoc_end" => {}
            // It is mere text, and `add_command` has judged whether it is quoted. Only a deny rule need see the `cat`.
            "command_substitution" if heredoc::substitution(text).is_some_and(|(_, rest)| rest.is_empty()) => {
                pending.push("cat -".to_owned());
                return false;
            }
            "comment" => {
                let before = source.get(..node.start_byte()).unwrap_or_default();
                self.ambiguous |= !(before.is_empty() || before.ends_with([' ', '\t', '\n']));
            }
            "raw_string" | "heredoc_content" => {}
            // The parts of a word. `add_command` has judged the word as a whole.
            "command_name"
            | "concatenation"
            | "string"
            | "simple_expansion"
            | "expansion"
            | "number"
            | "variable_name"
            | "special_variable_name"
            | "file_descriptor"
            | "brace_expression" => {}
            kind if node.is_named() => {
                self.compound |= !matches!(kind, "word" | "string_content");
                // A substitution that the grammar left as text, as it does inside `${x:-...}`.
                self.ambiguous |= node.child_count() == 0 && (text.contains('`') || text.contains("$("));
            }
            _ => {}
        }
        node.child_count() > 0
    }

    /// Whether a here-document is mere text, and the input of a command that takes it for a message.
    fn is_message(&self, redirect: Node<'_>, source: &str) -> bool {
        let Some(Heredoc { beside, after, .. }) = source.get(redirect.start_byte()..).and_then(Heredoc::read) else {
            return false;
        };
        let is_git = |verb: &str| self.commands.last().is_some_and(|last| last.is_within(&["git".into(), verb.into()]));
        // What stands beside it must be whole on that line, and the grammar must not have taken it for the body.
        let is_whole = beside.chars().all(|c| c.is_ascii_alphanumeric() || " -_./&|>=".contains(c))
            && !beside.trim_end().ends_with(['&', '|', '>']);
        let line_end = beside.as_ptr().addr() - source.as_ptr().addr() + beside.len();
        let is_in_place = |child: Node<'_>| match child.kind() {
            "heredoc_body" | "heredoc_end" => child.start_byte() > line_end,
            _ => child.end_byte() <= line_end,
        };
        (is_git("commit") || is_git("tag"))
            && is_whole
            && redirect.end_byte() == source.len() - after.len()
            && redirect.children(&mut redirect.walk()).all(is_in_place)
            && has_blank_gaps(redirect, source, true)
    }

    fn add_command(&mut self, node: Node<'_>, source: &str, pending: &mut Vec<String>) {
        let mut spans: Vec<std::ops::Range<usize>> = Vec::new();
        for child in node.children(&mut node.walk()) {
            let is_word = match child.kind() {
                "variable_assignment" => !spans.is_empty(),
                kind => !matches!(kind, "file_redirect" | "herestring_redirect" | "comment"),
            };
            match spans.last_mut() {
                _ if !is_word => {}
                // What touches is one word to bash, even where the grammar sees two.
                Some(last) if last.end == child.start_byte() => last.end = child.end_byte(),
                _ => spans.push(child.byte_range()),
            }
        }
        let words: Vec<_> = spans.into_iter().map(|span| source.get(span).map_or(Word::Complex, word::read)).collect();
        self.compound |= words.contains(&Word::Complex);
        let inside = wrappers::look_inside(&words);
        self.ambiguous |= inside.ambiguous;
        self.has_unread_code |= inside.has_unread_code;
        pending.extend(inside.scripts);
        self.commands.push(Command {
            grantable_prefix: prefix::of(&words),
            takes_only_data: prefix::takes_only_data(&words),
            words,
            starts: inside.starts,
            innermost: inside.innermost,
        });
    }
}

fn syntax_tree(source: &str, deadline: Instant) -> Option<Tree> {
    let mut parser = Parser::new();
    parser.set_language(&tree_sitter_bash::LANGUAGE.into()).ok()?;
    let mut in_time =
        |_: &ParseState| if Instant::now() < deadline { ControlFlow::Continue(()) } else { ControlFlow::Break(()) };
    // The grammar's scanner hands code points to C's `isdigit`, which reads out of bounds on a large one. Bash gives
    // no meaning to any byte above ASCII, so each becomes an ordinary sign, and the offsets still fit `source`.
    let mut ascii: Vec<u8> = source.bytes().map(|byte| if byte.is_ascii() { byte } else { b'%' }).collect();
    // The scanner also loses a lone dash in front of a here-document, as in `git commit -F - <<EOF`.
    source.match_indices(" - <<").for_each(|(at, _)| ascii[at + 1] = b'%');
    let mut text_from = |offset: usize, _| ascii.get(offset..).unwrap_or_default();
    parser.parse_with_options(&mut text_from, None, Some(ParseOptions::new().progress_callback(&mut in_time)))
}

/// Whether all that the grammar skipped between a node's children is also nothing to bash. It skips `\ ` and a
/// continuation in mid-word, which to bash are part of a word.
fn has_blank_gaps(node: Node<'_>, source: &str, spans_lines: bool) -> bool {
    let mut end = node.start_byte();
    let between = node.children(&mut node.walk()).all(|child| {
        let gap = source.get(end..child.start_byte());
        end = child.end_byte();
        is_blank(gap, spans_lines)
    });
    between && is_blank(source.get(end..node.end_byte()), spans_lines)
}

fn is_blank(gap: Option<&str>, spans_lines: bool) -> bool {
    gap.is_some_and(|gap| {
        gap.replace(" \\\n", " ").chars().all(|c| c == ' ' || c == '\t' || (spans_lines && c == '\n'))
    })
}

/// The grammar misses some substitutions in a here-document, and can end one at another line than bash does.
fn heredoc_may_run(node: Node<'_>, source: &str) -> bool {
    let child = |kind| node.children(&mut node.walk()).find(|child| child.kind() == kind);
    let (Some(start), Some(end)) = (child("heredoc_start"), child("heredoc_end")) else { return true };
    let opening = source.get(start.byte_range()).unwrap_or_default();
    let Word::Literal(delimiter) = word::read(opening) else { return true };
    let rest = source.get(start.end_byte()..).unwrap_or_default();
    let strips_tabs = child("<<-").is_some();

    let mut offset = start.end_byte();
    let mut body = rest.split_inclusive('\n').enumerate().take_while(|(index, line)| {
        offset += line.len();
        let line = line.trim_end_matches('\n');
        *index == 0 || delimiter != if strips_tabs { line.trim_start_matches('\t') } else { line }
    });
    let expands = |line: &str| line.contains('`') || line.contains("$(") || line.ends_with("\\\n");
    // `any` reads to the delimiter unless it finds something, so `offset` is then where bash resumes.
    body.any(|(_, line)| opening == delimiter && expands(line)) || !(offset - 1..=offset).contains(&end.end_byte())
}
