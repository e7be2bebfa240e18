//! Makes an agent's text safe to show. Whatever a model, a command or a workspace wrote passes through here on its way
//! to a person.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// What a terminal acts on or a reader cannot see: controls, format characters (bidirectional and zero-width ones among
/// them), unassigned code points, every space but the plain one, fillers, and marks that would pile up or attach
/// themselves to the text before.
static UNSEEN: LazyLock<Regex> = LazyLock::new(|| {
    let pattern = r"^\p{M}+|\p{M}{4,}|[\p{C}\p{Z}\p{Default_Ignorable_Code_Point}\u{2800}--[ ]]";
    Regex::new(pattern).expect("the pattern is valid")
});

/// Most text is, and a short-lived command then never pays for compiling [`UNSEEN`].
fn is_plain(text: &str) -> bool {
    text.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())
}

/// Text on one line, in which every character is visible. The rest is spelt out, as `\r` or `\u{202e}`.
pub fn line(text: &str) -> String {
    if is_plain(text) {
        return text.to_owned();
    }
    UNSEEN.replace_all(text, |unseen: &Captures<'_>| unseen[0].escape_default().to_string()).into_owned()
}

/// Like [`line`], but keeps line breaks and tabs. It is for a tool's output, which has nothing of Palier's to imitate.
pub fn lines(text: &str) -> String {
    let tabbed = |text: &str| text.split('\t').map(line).collect::<Vec<_>>().join("\t");
    text.replace("\r\n", "\n").split('\n').map(tabbed).collect::<Vec<_>>().join("\n")
}

/// Compact JSON with the same meaning, in which every character is visible.
pub fn json(json: &str) -> String {
    if is_plain(json) {
        return json.to_owned();
    }
    let escape =
        |unseen: &Captures<'_>| String::from_iter(unseen[0].encode_utf16().map(|unit| format!("\\u{unit:04x}")));
    UNSEEN.replace_all(json, escape).into_owned()
}

/// The lines of a prompt's text, with padding replaced by its count so that it cannot push anything out of sight.
pub fn block(text: &str) -> Vec<String> {
    const MAX_BLANK_LINES: usize = 3;
    let all: Vec<_> =
        text.strip_suffix('\n').unwrap_or(text).split('\n').map(|one| one.replace('\t', "    ")).collect();
    let is_blank = |one: &String| one.bytes().all(|byte| byte == b' ');
    let runs = all.chunk_by(|a, b| is_blank(a) && is_blank(b));
    runs.flat_map(|run| match run.len() {
        ..=MAX_BLANK_LINES => run.iter().map(|one| squeeze(&line(one))).collect(),
        count => vec![format!("[{count} blank lines]")],
    })
    .collect()
}

fn squeeze(text: &str) -> String {
    static PADDING: LazyLock<Regex> = LazyLock::new(|| Regex::new(" {60,}").expect("the pattern is valid"));
    PADDING.replace_all(text, |run: &Captures<'_>| format!(" [{} spaces] ", run[0].len())).into_owned()
}

/// Cuts a safe line into pieces of at most `width` columns, at a space where there is one. Nothing is dropped. A line
/// that the terminal wrapped instead would start a row with whatever its author chose.
pub fn wrap(text: &str, width: usize) -> Vec<&str> {
    let mut pieces = Vec::new();
    let mut rest = text;
    loop {
        let fits = fitting(rest.chars(), width);
        if fits == rest.len() {
            pieces.push(rest);
            return pieces;
        }
        let space = rest[..fits].rfind(' ').map(|at| at + 1).filter(|end| *end > fits / 2);
        let (piece, after) = rest.split_at(space.unwrap_or(fits));
        pieces.push(piece);
        rest = after;
    }
}

/// A safe line of about `width` columns at most. What goes is its middle, so both ends stay in view.
pub fn clip(text: &str, width: usize) -> String {
    let text = line(text);
    if text.width() <= width.max(8) {
        return text;
    }
    let half = (width.max(8) - 1) / 2;
    format!("{}…{}", &text[..fitting(text.chars(), half)], &text[text.len() - fitting(text.chars().rev(), half)..])
}

/// How many bytes of `chars` fit in `width` columns. The first character always does, so that wrapping ends.
fn fitting(chars: impl Iterator<Item = char>, width: usize) -> usize {
    let mut columns = 0;
    let fitting = chars.enumerate().take_while(|(index, c)| {
        columns += c.width().unwrap_or(0);
        *index == 0 || columns <= width
    });
    fitting.map(|(_, c)| c.len_utf8()).sum()
}

#[cfg(test)]
pub mod tests {
    use proptest::prelude::*;

    use super::*;

    const TRICKS: &str = "\0\x07\x08\n\r\x0b\x0c\x1b\x7f\u{85}\u{9b}\u{a0}\u{ad}\u{61c}\u{200b}\u{200d}\u{200f}\u{2028}\
                          \u{202e}\u{2066}\u{2069}\u{2800}\u{3164}\u{fe0f}\u{feff}\u{e0041}";

    /// Any text, rich in what a terminal acts on.
    pub fn hostile() -> impl Strategy<Value = String> {
        let trick = prop::sample::select(Vec::from_iter(TRICKS.chars()));
        let any = prop_oneof![trick, any::<char>(), prop::char::range(' ', '~'), Just('語')];
        prop::collection::vec(any, 0..200).prop_map(String::from_iter)
    }

    pub fn is_inert(text: &str) -> bool {
        !text.contains(|c: char| c.is_control() || TRICKS.contains(c))
    }

    proptest! {
        #[test]
        fn nothing_that_a_terminal_acts_on_survives(text in hostile()) {
            prop_assert!(is_inert(&line(&text)));
            prop_assert!(is_inert(&clip(&text, 20)));
            prop_assert!(is_inert(&lines(&text).replace(['\n', '\t'], "")));
            prop_assert!(block(&text).iter().all(|one| is_inert(one)));
        }

        #[test]
        fn json_is_inert_and_means_the_same(text in hostile()) {
            let safe = json(&serde_json::to_string(&text).unwrap());
            prop_assert!(is_inert(&safe));
            prop_assert_eq!(serde_json::from_str::<String>(&safe).unwrap(), text);
        }

        #[test]
        fn wrapping_keeps_every_character_within_the_width(text in hostile(), width in 3..100usize) {
            let safe = line(&text);
            let pieces = wrap(&safe, width);
            prop_assert!(pieces.iter().all(|piece| piece.chars().flat_map(char::width).sum::<usize>() <= width));
            prop_assert_eq!(pieces.concat(), safe);
        }
    }

    #[test]
    fn ordinary_text_in_any_script_is_unchanged() {
        for text in ["grep -r 'a\\|b' \"$HOME\"", "déjà vu", "日本語", "हिन्दी", "שלום", "🦀"] {
            assert_eq!(line(text), text);
        }
    }

    #[test]
    fn what_is_unseen_is_spelt_out() {
        assert_eq!(line("a\r\x1b[2K\u{202e}b"), r"a\r\u{1b}[2K\u{202e}b");
    }

    #[test]
    fn padding_is_counted_and_the_tail_stays() {
        let padded = format!("ls{}; rm a{}rm b", " ".repeat(500), "\n".repeat(101));
        assert_eq!(block(&padded), ["ls [500 spaces] ; rm a", "[100 blank lines]", "rm b"]);
        assert_eq!(clip("0123456789abcdef", 9), "0123…cdef");
    }
}
