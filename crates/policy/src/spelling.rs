//! Recognises misspelt keys and names. Ignoring a misspelt restriction would give rights that nobody meant to give.

/// The word of `known` that `word` most likely stands for. Case and separators do not count as differences.
pub(crate) fn nearest<'a>(word: &str, known: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = letters_and_digits(word);
    known
        .into_iter()
        .filter_map(|candidate| {
            let target = letters_and_digits(candidate);
            // Short words get less tolerance, since two edits turn one into another: `task` is not a misspelt `bash`.
            let tolerance = match target.len() {
                0..=3 => 0,
                4..=5 => 1,
                _ => 2,
            };
            let distance = (word.len().abs_diff(target.len()) <= tolerance)
                .then(|| strsim::osa_distance(&word, &target))
                .filter(|distance| *distance <= tolerance)?;
            Some((distance, candidate))
        })
        .min_by_key(|(distance, _)| *distance)
        .map(|(_, candidate)| candidate)
}

/// Like [`nearest`], but also knows what other programs call the same thing: `synonyms` pairs their word with ours.
pub(crate) fn meant<'a>(word: &str, known: &[&'a str], synonyms: &[(&str, &'a str)]) -> Option<&'a str> {
    let bare = letters_and_digits(word);
    let synonym = synonyms.iter().find(|(theirs, _)| letters_and_digits(theirs) == bare).map(|(_, ours)| *ours);
    synonym.or_else(|| nearest(word, known.iter().copied()))
}

fn letters_and_digits(word: &str) -> String {
    word.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Quotes text from a file or a model for a message: short, and with nothing that a terminal would act on.
pub(crate) fn quoted(text: &str) -> String {
    match text.char_indices().nth(80) {
        Some((end, _)) => format!("{:?}...", &text[..end]),
        None => format!("{text:?}"),
    }
}
