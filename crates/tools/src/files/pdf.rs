//! `read_file` on a PDF. Its pages take the place of a text file's lines.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use palier_types::v1::{ErrorCode, ReadFileArgs, ReadFileOutput, tool_result::Output};
use palier_workspace::{Done, Failure, limits::SCAN_TIME};
use pdf_extract::{Document, PlainTextOutput, output_doc_page};
use unicode_normalization::UnicodeNormalization;

use super::{count, error, sentences};

pub fn is_pdf(head: &[u8]) -> bool {
    head.starts_with(b"%PDF-")
}

/// Gives whole pages, of at most `most` bytes together. A page is cut only when it alone is longer.
pub fn read(bytes: &[u8], args: &ReadFileArgs, most: usize, shown: &str) -> Result<Done, Failure> {
    let document = match catch_unwind(|| Document::load_mem(bytes)) {
        Ok(Ok(document)) if !document.is_encrypted() => document,
        Ok(Ok(_)) => return error(ErrorCode::BadContent, format!("Cannot read the PDF {shown}: it needs a password.")),
        Ok(Err(cause)) => return error(ErrorCode::BadContent, format!("Cannot read the PDF {shown}: {cause}.")),
        Err(_) => return error(ErrorCode::BadContent, format!("Cannot read the PDF {shown}: it is damaged.")),
    };
    let pages = document.get_pages().len() as u64;
    let (first, start) = (args.offset(), Instant::now());
    let (mut content, mut next, mut notes) = (String::new(), first, Vec::new());
    while next < pages && args.limit.is_none_or(|limit| next - first < limit) && start.elapsed() < SCAN_TIME {
        let page = format!("[page {} of {pages}]\n{}\n", next + 1, text_of(&document, next as u32 + 1));
        if next > first && content.len() + page.len() > most {
            break;
        }
        content += &page;
        next += 1;
    }
    let is_cut = content.len() > most;
    content.truncate(content.floor_char_boundary(most));
    notes.push(is_cut.then(|| format!("Page {next} was cut after {} bytes.", content.len())));
    let next_offset = (next < pages).then_some(next);
    notes.push(
        next_offset
            .map(|_| format!("These are pages {} to {next}. For more, call again with offset = {next}.", first + 1)),
    );
    notes.push(
        (first >= pages)
            .then(|| format!("Offset {first} is past the end: the PDF has {}.", count(pages, "page", "pages"))),
    );
    let (truncated, pages) = (is_cut || next_offset.is_some(), Some(pages as u32));
    let output = ReadFileOutput { content, truncated, next_offset, encoding: "pdf".into(), pages, image: None };
    Ok(Done { output: Output::ReadFile(output), note: sentences(notes) })
}

/// The library panics at fonts and operators that it does not know, which should cost that page and no other.
fn text_of(document: &Document, page: u32) -> String {
    let mut text = String::new();
    let extract = || output_doc_page(document, &mut PlainTextOutput::new(&mut text), page);
    let is_whole = catch_unwind(AssertUnwindSafe(extract)).is_ok_and(|extracted| extracted.is_ok());
    // Typesetters join letters, and nobody searches for "ﬁ".
    let text =
        ('\u{fb00}'..='\u{fb06}').fold(text, |text, joined| text.replace(joined, &String::from_iter(joined.nfkc())));
    match text.trim() {
        "" if is_whole => "[no text: the page is blank or a picture]".to_owned(),
        text if is_whole => text.to_owned(),
        text => format!("{text}\n[the rest of this page cannot be decoded]").trim_start().to_owned(),
    }
}
