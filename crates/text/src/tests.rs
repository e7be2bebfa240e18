use palier_types::v1::{self, Risk, prompt::Kind};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use unicode_width::UnicodeWidthChar;

use crate::escape::{block, json, line, lines, quoted};
use crate::layout::{Line, Row, clip, rows, wrap};
use crate::prompt::{Page, pages};

const TRICKS: &str = "\0\x07\x08\n\r\x0b\x0c\x1b\x7f\u{85}\u{9b}\u{a0}\u{ad}\u{61c}\u{200b}\u{200d}\u{200f}\u{2028}\
                      \u{202e}\u{2066}\u{2069}\u{2800}\u{3164}\u{fe0f}\u{feff}\u{e0041}";

/// Any text, rich in what a terminal acts on.
fn hostile() -> impl Strategy<Value = String> {
    let trick = prop::sample::select(Vec::from_iter(TRICKS.chars()));
    let awkward = prop::sample::select(&['語', '\u{301}', '"', '\\', '│', ' ']);
    let any = prop_oneof![trick, awkward, any::<char>(), prop::char::range(' ', '~')];
    prop::collection::vec(any, 0..200).prop_map(String::from_iter)
}

fn is_inert(text: &str) -> bool {
    !text.contains(|c: char| c.is_control() || TRICKS.contains(c))
}

fn columns(text: &str) -> usize {
    text.chars().flat_map(char::width).sum()
}

fn prompt(session: &v1::Session, kind: Kind) -> v1::Prompt {
    v1::Prompt { session: Some(session.clone()), kind: Some(kind), ..Default::default() }
}

/// Both kinds of page, with `text` wherever an agent has a say.
fn pages_with(text: &str) -> Vec<Page> {
    let own = || format!("x{text}");
    let session = v1::Session { agent: own(), workspace: own(), ..Default::default() };
    let access = Some(v1::AccessRequest { reason: own(), host: Some(own()), ..Default::default() });
    let approval = v1::Approval {
        tool: "bash".to_owned(),
        summary: own(),
        diff: own(),
        bash: Some(v1::BashArgs { command: own(), stdin: Some(own()), access, ..Default::default() }),
        cwd: own() + "/sub",
        warnings: vec![own()],
        session_scopes: vec![own()],
        offers_always: true,
        host: String::new(),
        effects: Some(v1::ChangeSet {
            id: own(),
            changes: vec![v1::Change { path: own(), kind: v1::ChangeKind::Deleted.into() }],
            more_changes: 1,
            notes: vec![own() + "."],
            ..Default::default()
        }),
    };
    let option = v1::QuestionOption { label: own(), description: Some(own()), risk: Some(Risk::High.into()) };
    let question =
        v1::Question { question: own(), header: Some(own()), options: vec![option; 2], ..Default::default() };
    let kinds = [Kind::Approval(approval), Kind::Questions(v1::AskUserQuestionArgs { questions: vec![question] })];
    kinds.into_iter().flat_map(|kind| pages(&prompt(&session, kind))).collect()
}

fn all_lines(page: &Page) -> impl Iterator<Item = &Line> + Clone {
    let Page { session, asks: _, request, diff, extras, scopes, warnings } = page;
    [session, request, diff, extras, scopes, warnings].into_iter().flatten()
}

fn all_rows(text: &str, width: usize) -> Vec<Row> {
    pages_with(text).iter().flat_map(|page| rows(all_lines(page), 9, width)).collect()
}

fn labels(rows: &[Row]) -> Vec<&str> {
    rows.iter().map(|row| row.margin.trim_matches([' ', '│', '…'])).filter(|label| !label.is_empty()).collect()
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..ProptestConfig::default() })]

    #[test]
    fn nothing_that_a_terminal_acts_on_survives(text in hostile()) {
        prop_assert!(is_inert(&line(&text)));
        prop_assert!(is_inert(&quoted(&text)));
        prop_assert!(is_inert(&clip(&text, 20)));
        prop_assert!(is_inert(&lines(&text).replace(['\n', '\t'], "")));
        prop_assert!(block(&text).iter().all(|one| is_inert(one)));
    }

    #[test]
    fn escaping_twice_changes_nothing_more(text in hostile()) {
        prop_assert_eq!(line(&line(&text)), line(&text));
    }

    #[test]
    fn quoted_text_cannot_end_its_quotation(text in hostile()) {
        let quotes = quoted(&text).replace(r"\\", "").replace("\\\"", "");
        prop_assert!(quotes.matches('"').count() == 2 && quotes.ends_with('"'));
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
        prop_assert!(pieces.iter().all(|piece| columns(piece) <= width));
        prop_assert_eq!(pieces.concat(), safe);
    }

    #[test]
    fn an_agent_cannot_write_in_the_margin_or_past_the_edge(text in hostile(), width in 30..120usize) {
        let (shown, harmless) = (all_rows(&text, width), all_rows("", width));
        prop_assert_eq!(labels(&shown), labels(&harmless));
        for Row { margin, text, .. } in shown {
            prop_assert!(margin.ends_with(" │ ") && is_inert(&text));
            prop_assert!(columns(&margin) + columns(&text) <= width);
        }
    }
}

#[test]
fn every_character_that_unicode_calls_invisible_is_spelt_out() {
    let invisible = regex::Regex::new(r"[\p{Cc}\p{Cf}\p{Co}\p{Z}\p{Default_Ignorable_Code_Point}--[ ]]").unwrap();
    for found in invisible.find_iter(&String::from_iter('\0'..=char::MAX)) {
        assert_eq!(line(&format!("a{}", found.as_str())), format!("a{}", found.as_str().escape_default()));
    }
}

#[test]
fn ordinary_text_in_any_script_is_unchanged() {
    for text in ["grep -r 'a\\|b' \"$HOME\"", "déjà vu", "e\u{301}", "日本語", "हिन्दी", "שלום", "🦀"]
    {
        assert_eq!(line(text), text);
    }
}

#[test]
fn what_is_invisible_is_spelt_out() {
    assert_eq!(line("a\r\x1b[2K\u{202e}b"), r"a\r\u{1b}[2K\u{202e}b");
    assert_eq!(line("\u{301}a\u{301}\u{301}\u{301}\u{301}"), r"\u{301}a\u{301}\u{301}\u{301}\u{301}");
}

#[test]
fn padding_is_counted_and_the_tail_stays() {
    let padded = format!("ls{}; rm a{}rm b", " ".repeat(500), "\n".repeat(101));
    assert_eq!(block(&padded), ["ls [500 spaces] ; rm a", "[100 blank lines]", "rm b"]);
    assert_eq!(clip("0123456789abcdef", 9), "0123…cdef");
}

#[test]
fn length_neither_swells_the_heading_nor_hides_the_tail() {
    let page = &pages_with(&("long ".repeat(5000) + "; rm -r tail"))[0];
    assert!(rows(page.session.iter(), 9, 80).len() <= 6);
    let cut: Vec<_> = all_lines(page).filter(|line| !line.text.contains("; rm -r tail")).collect();
    assert_eq!(Vec::from_iter(cut.iter().map(|line| &line.label)), ["level", "always"]);
}

#[test]
fn a_page_says_what_a_yes_does() {
    let bash = Some(v1::BashArgs { command: "make".to_owned(), ..Default::default() });
    let run = v1::Approval { tool: "bash".to_owned(), bash, ..Default::default() };
    let held = v1::Approval { summary: "Make live what it wrote to .envrc".to_owned(), ..run.clone() };
    let copied = v1::Approval { effects: Some(v1::ChangeSet::default()), ..held.clone() };
    for (approval, asks) in [(run, "to use bash"), (held, "to make live"), (copied, "to apply")] {
        let page = &pages(&prompt(&v1::Session::default(), Kind::Approval(approval)))[0];
        assert!(page.asks.starts_with(asks), "{page:?}");
        assert!(page.request.iter().any(|line| line.label == "command" && line.text == "make"), "{page:?}");
    }
}
