//! The order in which an elicitation shows a prompt.
//!
//! Some clients show only the first three rows, so what is asked comes first, and who asks last. The rows are indented,
//! so a client that renders Markdown takes them for code and shows them as they are.

use palier_text::layout::{self, Line, Tone};
use palier_text::prompt::Page;

/// With the indent a row is under 80 columns, so few dialogs will wrap it again.
const WIDTH: usize = 75;
/// The least width of the labels.
const MARGIN: usize = 12;

pub struct Message {
    pub text: String,
    /// How many of its first rows a person must have seen to know what they allow.
    pub essential_rows: usize,
}

/// All the pages of a prompt as one message. `None` if there are no pages.
pub fn compose(pages: &[Page]) -> Option<Message> {
    let Page { session, asks, scopes, .. } = pages.first()?;
    let mut text = String::new();
    for Page { warnings, extras, request, diff, .. } in pages {
        text += if text.is_empty() { "" } else { "\n" };
        text += &indented([warnings, extras, request, &shortened(diff)].into_iter().flatten());
    }
    let essential_rows = text.lines().count();
    text += &indented(scopes.iter().chain(session));
    Some(Message { text: format!("{text}\nThis agent asks {asks}."), essential_rows })
}

fn shortened(diff: &[Line]) -> Vec<Line> {
    let Some((start, between, end)) = layout::ends(diff) else { return diff.to_vec() };
    let text = format!("{between} lines, which `palier approve` shows");
    let mut lines = [start, &[Line { label: "left out".to_owned(), text, tone: Tone::Warning }], end].concat();
    lines[start.len() + 1].label.clone_from(&start[0].label);
    lines
}

fn indented<'a>(lines: impl Iterator<Item = &'a Line> + Clone) -> String {
    layout::rows(lines, MARGIN, WIDTH).iter().map(|row| format!("    {}{}\n", row.margin, row.text)).collect()
}

#[cfg(test)]
mod tests {
    use palier_api::v1;

    use super::*;

    #[test]
    fn a_preview_is_asked_about_by_its_effects() {
        let asked = v1::Approval {
            tool: "bash".to_owned(),
            summary: "deletes 1 file".to_owned(),
            diff: "--- a/old\n-gone\n".to_owned(),
            bash: Some(v1::BashArgs { command: "make clean".to_owned(), ..Default::default() }),
            warnings: vec!["old is too large to undo".to_owned()],
            effects: Some(v1::ChangeSet { notes: vec!["a pipe is left out".to_owned()], ..Default::default() }),
            ..Default::default()
        };
        let prompt = v1::Prompt { kind: Some(v1::prompt::Kind::Approval(asked)), ..Default::default() };
        let Message { text, essential_rows } = compose(&palier_text::prompt::pages(&prompt)).unwrap();
        assert_eq!(essential_rows, 6);
        let parts = ["too large", "a pipe", "deletes 1 file", "make clean", "│ -gone", "asks to apply"];
        assert!(parts.map(|part| text.find(part).expect(part)).is_sorted(), "{text}");
    }
}
