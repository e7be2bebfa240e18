//! Makes an agent's text safe to show.

pub use palier_types::escape::{json, line, quoted};

/// Longer runs of spaces or of blank lines are replaced by their count.
const MAX_SPACES: usize = 59;
const MAX_BLANK_LINES: usize = 3;

/// Like [`line`], but keeps line breaks and tabs. It is for a tool's output, which has nothing of Palier's to imitate.
pub fn lines(text: &str) -> String {
    let tabbed = |text: &str| text.split('\t').map(line).collect::<Vec<_>>().join("\t");
    text.replace("\r\n", "\n").split('\n').map(tabbed).collect::<Vec<_>>().join("\n")
}

/// The lines of a prompt's text, with padding replaced by its count so that it cannot push anything out of sight.
pub fn block(text: &str) -> Vec<String> {
    let all: Vec<_> =
        text.strip_suffix('\n').unwrap_or(text).split('\n').map(|one| one.replace('\t', "    ")).collect();
    let is_blank = |one: &String| one.bytes().all(|byte| byte == b' ');
    let runs = all.chunk_by(|a, b| is_blank(a) && is_blank(b));
    runs.flat_map(|run| match run.len() {
        ..=MAX_BLANK_LINES => run.iter().map(|one| count_spaces(&line(one))).collect(),
        count => vec![format!("[{count} blank lines]")],
    })
    .collect()
}

fn count_spaces(text: &str) -> String {
    let mut counted = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(start) = rest.find(' ') {
        let after = rest[start..].trim_start_matches(' ');
        let end = rest.len() - after.len();
        match end - start {
            ..=MAX_SPACES => counted += &rest[..end],
            count => counted += &format!("{} [{count} spaces] ", &rest[..start]),
        }
        rest = after;
    }
    counted + rest
}
