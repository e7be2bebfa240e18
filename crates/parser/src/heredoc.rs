//! Reads a here-document that is mere text, as agents write one for a commit's message.
//!
//! Like [`crate::word`], this works from the text. It refuses whatever any version of bash might end at another line.

/// A here-document in which nothing is expanded.
pub struct Heredoc<'a> {
    /// What follows the delimiter on the opening line.
    pub beside: &'a str,
    pub body: String,
    /// What follows the closing delimiter, from the end of its line.
    pub after: &'a str,
}

impl<'a> Heredoc<'a> {
    /// Reads the one whose `<<` starts `text`.
    pub fn read(text: &'a str) -> Option<Self> {
        let text = text.strip_prefix("<<")?;
        let strips_tabs = text.starts_with('-');
        let text = text[usize::from(strips_tabs)..].trim_start_matches(' ');
        let (opening, closing) = [("'", "'"), ("\"", "\""), ("\\", ""), ("", "")]
            .into_iter()
            .find(|(opening, _)| text.starts_with(opening))?;
        let text = &text[opening.len()..];
        let (delimiter, text) = text.split_at(text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?);
        let (beside, mut rest) = text.strip_prefix(closing)?.split_once('\n')?;
        if delimiter.is_empty() || !(beside.is_empty() || beside.starts_with(' ')) {
            return None;
        }
        let mut body = String::new();
        loop {
            let (line, after) = rest.split_at(rest.find('\n').unwrap_or(rest.len()));
            let line = if strips_tabs { line.trim_start_matches('\t') } else { line };
            if line == delimiter {
                return Some(Self { beside, body, after });
            }
            // In a substitution, bash also stops at `EOF)`, and older ones join a line that ends in a backslash.
            let might_end = line.trim_start().starts_with(delimiter) || line.ends_with('\\');
            if might_end || opening.is_empty() && line.contains(['$', '`', '\\']) {
                return None;
            }
            body.extend([line, "\n"]);
            rest = after.strip_prefix('\n')?;
        }
    }
}

/// If `text` starts with `$(cat <<EOF ... EOF)`, gives its value and what follows it.
pub fn substitution(text: &str) -> Option<(String, &str)> {
    let operator =
        text.strip_prefix("$(")?.trim_start_matches([' ', '\n']).strip_prefix("cat")?.trim_start_matches(' ');
    let Heredoc { body, after, .. } =
        Heredoc::read(operator).filter(|read| read.beside.trim_matches(' ').is_empty())?;
    let rest = after.strip_prefix('\n')?.trim_start_matches([' ', '\t', '\n']).strip_prefix(')')?;
    Some((body.trim_end_matches('\n').to_owned(), rest))
}
