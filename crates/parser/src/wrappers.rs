//! Sees through commands that run other commands.

use palier_policy::script::{Certainty, Word};

/// They run the command that follows their options.
const WRAPPERS: &[&str] = &[
    "builtin", "busybox", "chroot", "chrt", "command", "coproc", "doas", "env", "exec", "flock", "ionice", "ltrace",
    "nice", "nohup", "parallel", "setsid", "stdbuf", "strace", "sudo", "taskset", "time", "timeout", "unshare",
    "watch", "xargs",
];
const SHELLS: &[&str] = &["ash", "bash", "dash", "fish", "ksh", "sh", "su", "zsh"];
/// They make a later word run something other than what it says.
const REBINDERS: &[&str] = &["alias", "enable", "hash"];
/// They evaluate the subscript in an argument such as `'a[$(command)]'`.
const EVALUATORS: &[&str] = &["declare", "let", "local", "printf", "read", "test", "typeset", "unset", "wait"];
const FIND_ACTIONS: &[&str] = &["-exec", "-execdir", "-ok", "-okdir"];

/// The most places in one command that are tried as the start of another.
const MAX_STARTS: usize = 64;

/// What one simple command may run.
#[derive(Default)]
pub struct Inside {
    pub starts: Vec<(usize, Certainty)>,
    pub innermost: usize,
    /// Text that it hands to a shell.
    pub scripts: Vec<String>,
    pub ambiguous: bool,
    /// It hands a shell code that is not in `scripts`: its input, or text with a variable in it.
    pub has_unread_code: bool,
}

pub fn look_inside(words: &[Word]) -> Inside {
    let mut inside = Inside { starts: starts(words), ..Inside::default() };
    if inside.starts.len() > MAX_STARTS {
        inside.starts.truncate(MAX_STARTS);
        inside.ambiguous = true;
    }
    for (at, certainty) in inside.starts.clone() {
        if certainty == Certainty::Likely {
            inside.innermost = inside.innermost.max(at);
            inside.examine(words, at);
        } else {
            inside.has_unread_code |= words[at].program().is_some_and(|program| SHELLS.contains(&program));
        }
    }
    inside.ambiguous |= inside.has_unread_code;
    inside
}

fn starts(words: &[Word]) -> Vec<(usize, Certainty)> {
    let mut starts = Vec::new();
    // Whether the next word that is not an option is a program, and whether a wrapper or `find` has been seen.
    let (mut expecting, mut wrapped, mut finding) = (true, false, false);
    let mut previous = "";
    for (at, word) in words.iter().enumerate() {
        let text = word.literal().unwrap_or_default();
        let is_setting = text.starts_with(|c: char| c == '-' || c.is_ascii_digit()) || text.contains('=');
        if previous == "command" && matches!(text, "-v" | "-V") {
            break;
        } else if finding && FIND_ACTIONS.contains(&text) {
            expecting = true;
            previous = "";
            continue;
        } else if at > 0 && is_setting && !text.contains(' ') {
            // An option, a number or an assignment.
        } else if expecting {
            starts.push((at, Certainty::Likely));
            let program = word.program().unwrap_or_default();
            let wraps = WRAPPERS.contains(&program);
            wrapped |= wraps;
            finding |= program == "find";
            // After a short option this word may have been the option's value, with the program still to come.
            expecting = wraps || (wrapped && previous.len() == 2 && previous.starts_with('-') && previous != "--");
        } else if wrapped {
            starts.push((at, Certainty::Possible));
        }
        previous = text;
    }
    starts
}

impl Inside {
    fn examine(&mut self, words: &[Word], at: usize) {
        let arguments = &words[at + 1..];
        let (Some(text), Some(program)) = (words[at].literal(), words[at].program()) else {
            self.ambiguous = true;
            return;
        };
        if at > 0 && text.contains(' ') {
            // A whole command in one word, as `watch` and `env -S` take it.
            self.ambiguous |= text.starts_with('-');
            self.scripts.push(text.to_owned());
        } else if program == "eval" || program == "trap" {
            self.innermost = words.len() - 1;
            let parts: Option<Vec<_>> =
                arguments.iter().map(Word::literal).filter(|part| *part != Some("--")).collect();
            self.has_unread_code |= parts.is_none();
            self.scripts.extend(parts.map(|parts| parts.join(" ")));
        } else if SHELLS.contains(&program) || program == "source" || text == "." {
            self.examine_shell(words, at);
        } else if EVALUATORS.contains(&program) {
            let hides_code = |text: &str| text.contains('[') && (text.contains("$(") || text.contains('`'));
            self.ambiguous |= arguments.iter().filter_map(Word::literal).any(hides_code);
        } else {
            self.ambiguous |= REBINDERS.contains(&program);
        }
    }

    /// A shell runs the text after `-c`, or a file, or else its input. A file is a program like any other; input is
    /// code that nobody has seen.
    fn examine_shell(&mut self, words: &[Word], at: usize) {
        let arguments = || words.iter().enumerate().skip(at + 1);
        let is_option = |word: &Word| word.literal().is_some_and(|text| text.starts_with(['-', '+']));
        let has_flag = |word: &Word, flag| {
            word.literal().is_some_and(|text| text.starts_with('-') && !text.starts_with("--") && text.contains(flag))
        };
        if let Some((flag, _)) = arguments().find(|(_, word)| has_flag(word, 'c')) {
            for (position, word) in arguments().filter(|(position, word)| *position > flag && !is_option(word)) {
                self.innermost = self.innermost.max(position);
                self.has_unread_code |= word.literal().is_none();
                self.scripts.extend(word.literal().map(str::to_owned));
            }
            self.ambiguous |= self.innermost <= flag;
        } else {
            let file = arguments().map(|(_, word)| word).find(|word| !is_option(word));
            let is_stream = |file: &str| file.starts_with("/dev/") || file.starts_with("/proc/");
            self.ambiguous |= file.and_then(Word::literal).is_none();
            self.has_unread_code |= file
                .is_none_or(|file| *file == Word::Complex || file.literal().is_some_and(is_stream))
                || arguments().any(|(_, word)| has_flag(word, 's') || has_flag(word, 'o'));
        }
    }
}
