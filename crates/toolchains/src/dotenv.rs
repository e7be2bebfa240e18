//! Single values from a `.env` file.
//!
//! `$NAME` is never expanded: one granted value could then spell out another that is not, and a password with a `$`
//! would be mangled. The `dotenvy` crate always expands, which is why it is not used.

/// The values of `names` in a `.env` file, in the order of `names`. A name that the file does not set is left out, and
/// of several assignments the last one counts.
pub fn dotenv(bytes: &[u8], names: &[String]) -> Vec<(String, String)> {
    let found = assignments(bytes);
    names.iter().filter_map(|name| found.iter().rfind(|(key, _)| key == name).cloned()).collect()
}

/// Each assignment in a `.env` file, in order.
pub fn assignments(bytes: &[u8]) -> Vec<(String, String)> {
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n").replace('\r', "\n");
    let mut rest = text.strip_prefix('\u{feff}').unwrap_or(&text);
    let mut found = Vec::new();
    while !rest.is_empty() {
        let line = rest.split('\n').next().unwrap_or_default();
        let mut after = &rest[line.len()..];
        if let Some((key, _)) = line.split_once('=').filter(|(key, _)| !key.contains('#')) {
            // Past a quote that never closes, there is no telling one value from the next.
            let Some((value, tail)) = value(&rest[key.len() + 1..]) else { break };
            let key = key.trim();
            found.push((key.strip_prefix("export ").unwrap_or(key).trim().to_owned(), value));
            after = tail;
        }
        rest = after.split_once('\n').map_or("", |(_, next)| next);
    }
    found.retain(|(_, value)| !value.contains('\0'));
    found
}

/// The value at the start of `text`, and what follows it. A quoted one may span lines.
fn value(text: &str) -> Option<(String, &str)> {
    let mut chars = text.trim_start_matches([' ', '\t']).chars();
    let Some(quote @ ('"' | '\'' | '`')) = chars.next() else {
        let line = text.split('\n').next().unwrap_or_default();
        let comment = [" #", "\t#"].iter().filter_map(|mark| line.find(mark)).min();
        return Some((line[..comment.unwrap_or(line.len())].trim().to_owned(), &text[line.len()..]));
    };
    let mut value = String::new();
    loop {
        match chars.next()? {
            c if c == quote => return Some((value, chars.as_str())),
            '\\' if quote == '"' => match chars.next()? {
                'n' => value.push('\n'),
                'r' => value.push('\r'),
                't' => value.push('\t'),
                c @ ('"' | '\\' | '$') => value.push(c),
                c => value.extend(['\\', c]),
            },
            c => value.push(c),
        }
    }
}
