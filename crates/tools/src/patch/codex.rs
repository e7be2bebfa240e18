//! Codex's patch format, which places a hunk by the lines before it and has no line numbers.

use palier_workspace::Failure;

use super::{Change, FilePatch, Hunk, Lines};

pub const BEGIN: &str = "*** Begin Patch";
const END: &str = "*** End Patch";

/// Reads what follows [`BEGIN`].
pub fn parse(lines: &mut Lines) -> Result<Vec<FilePatch>, Failure> {
    let mut files = Vec::new();
    loop {
        let (path, change) = if let Some(path) = lines.take("*** Add File:") {
            (path, added(lines))
        } else if let Some(path) = lines.take("*** Delete File:") {
            (path, Change::Delete(None))
        } else if let Some(path) = lines.take("*** Update File:") {
            (path, updated(lines)?)
        } else {
            match lines.peek(0).map(str::trim) {
                Some("" | BEGIN) => lines.at += 1,
                // Models sometimes send several patches as one, or end one twice.
                Some(END) => {
                    match lines.all[lines.at..].iter().position(|line| line.starts_with("*** ") && line.trim() != END) {
                        Some(distance) => lines.at += distance,
                        None => return Ok(files),
                    }
                }
                Some(_) => {
                    return lines.malformed(
                        "a file's `*** Add File:`, `*** Update File:` or `*** Delete File:` was expected, or a line \
                         of its content, which starts with a space, `-` or `+`",
                    );
                }
                None => return lines.malformed("`*** End Patch` is missing, so it may have been cut short"),
            }
            continue;
        };
        files.push(FilePatch { path: path.trim().to_owned(), change });
    }
}

fn added(lines: &mut Lines) -> Change {
    let text = std::iter::from_fn(|| lines.take("+")).flat_map(|line| [line, "\n"]).collect();
    Change::Add { text, replaces: None, is_executable: false }
}

fn updated(lines: &mut Lines) -> Result<Change, Failure> {
    let move_to = lines.take("*** Move to:").map(|path| path.trim().to_owned());
    let mut hunks = Vec::new();
    loop {
        let mut hunk = Hunk::default();
        while let Some(anchor) = lines.take("@@") {
            hunk.take_header(anchor);
        }
        while lines.peek(0).is_some_and(|line| hunk.push(line)) {
            lines.at += 1;
        }
        hunk.trim();
        hunk.is_at_end = lines.take("*** End of File").is_some();
        hunks.extend(Some(hunk).filter(|hunk| !hunk.is_empty()));
        if !lines.peek(0).is_some_and(|line| line.starts_with("@@")) {
            break;
        }
    }
    if hunks.is_empty() && move_to.is_none() {
        return lines.malformed("a hunk was expected, with lines that start with a space, `-` or `+`");
    }
    Ok(Change::Update { passes: Vec::from_iter(Some(hunks).filter(|hunks| !hunks.is_empty())), move_to })
}
