//! One command line while it is compared with the rules.

use std::cell::{Cell, OnceCell};

use crate::script::Script;

/// The most bytes of one line that are compared with deny rules, over all entries. A long list and a long line multiply.
const MAX_WORK: usize = 100 << 20;

static UNREAD: Script = Script::UNREAD;

pub(crate) struct Line<'a> {
    pub text: &'a str,
    /// The bytes for its standard input.
    pub stdin: &'a [u8],
    pub script: &'a Script,
    /// Whether `script` came from the parser.
    pub is_parsed: bool,
    squeezed: OnceCell<String>,
    work_left: Cell<usize>,
}

impl<'a> Line<'a> {
    pub fn new(text: &'a str, stdin: &'a [u8], script: Option<&'a Script>) -> Self {
        let (is_parsed, script) = (script.is_some(), script.unwrap_or(&UNREAD));
        Self { text, stdin, script, is_parsed, squeezed: OnceCell::new(), work_left: Cell::new(MAX_WORK) }
    }

    /// Whether the text has `fragment` in it, once its spaces are left out.
    pub fn has_fragment(&self, fragment: &str) -> bool {
        self.squeezed.get_or_init(|| without_spaces(self.text)).contains(fragment)
    }

    /// Counts a comparison of `bytes` against [`MAX_WORK`], and says whether it may be made.
    pub fn spend(&self, bytes: usize) -> bool {
        self.work_left.set(self.work_left.get().saturating_sub(bytes));
        self.work_left.get() > 0
    }
}

pub(super) fn without_spaces(text: &str) -> String {
    text.split_whitespace().collect()
}
