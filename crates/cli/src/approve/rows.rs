//! The order in which a terminal shows a prompt. What a person must weigh comes last, next to where they answer,
//! however long the rest is.

use palier_text::layout::{self, Line, Row, Tone};
use palier_text::prompt::Page;

/// The least width of the labels.
const MARGIN: usize = 9;

pub struct Rows {
    /// Who asks, and for what. It takes a few rows at most.
    pub heading: Vec<Row>,
    pub diff: Vec<Row>,
    pub body: Vec<Row>,
}

impl Rows {
    pub fn new(page: Page, width: usize) -> Self {
        let Page { session, asks, request, diff, extras, scopes, warnings } = page;
        let asks = Line { label: "asks".to_owned(), text: asks, tone: Tone::Plain };
        Self {
            heading: layout::rows(session.iter().chain([&asks]), MARGIN, width),
            diff: layout::rows(diff.iter(), MARGIN, width),
            body: layout::rows([&request, &extras, &scopes, &warnings].into_iter().flatten(), MARGIN, width),
        }
    }
}
