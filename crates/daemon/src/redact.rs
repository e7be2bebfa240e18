//! Keeping the values that `env_from` passes out of results and logs.
//!
//! It guards against accidents, such as a connection string in an error. A command that has a value can encode it.

use memchr::memmem;
use palier_api::v1::tool_result::Output;
use serde_json::Value;

/// Shorter values, such as `1` or `dev`, would blot out ordinary text, and protect nothing.
const SHORTEST: usize = 4;

/// The values to hide, each with the text that replaces it.
#[derive(Default)]
pub struct Redactor(Vec<(String, String)>);

impl Redactor {
    /// Hides the value of each variable, and the password in one that is a URL.
    pub fn new(variables: &[(String, String)]) -> Self {
        let mut entries = Vec::new();
        for (name, value) in variables {
            let password =
                || value.split_once("://")?.1.rsplit_once('@')?.0.split_once(':').map(|(_, password)| password);
            let secrets = [Some(value.as_str()), password()].into_iter().flatten();
            entries.extend(
                secrets
                    .filter(|secret| secret.len() >= SHORTEST)
                    .map(|secret| (secret.to_owned(), format!("[redacted {name}]"))),
            );
        }
        // Of two that start at one place, the longer must win.
        entries.sort_by_key(|(secret, _)| std::cmp::Reverse(secret.len()));
        Self(entries)
    }

    /// Redacts a file tool's output, whichever tool it is. Names of files stay, or the agent could not use them.
    pub fn output(&self, output: &mut Output) {
        if !self.0.is_empty() {
            let mut fields = serde_json::to_value(&*output).expect("a message is JSON");
            self.json(&mut fields);
            *output = serde_json::from_value(fields).expect("only texts were changed");
        }
    }

    fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(fields) => {
                let texts =
                    fields.iter_mut().filter(|(name, _)| !["path", "name", "encoding"].contains(&name.as_str()));
                texts.for_each(|(_, field)| self.json(field));
            }
            _ => {}
        }
    }

    /// Redacts a whole text.
    pub fn text(&self, text: &mut String) {
        if self.0.iter().any(|(secret, _)| text.contains(secret)) {
            let mut bytes = std::mem::take(text).into_bytes();
            *text = String::from_utf8_lossy(&self.drain(&mut bytes, Stream::Ended)).into_owned();
        }
    }

    /// Takes from `pending` all that can be passed on, redacted. What may be the start of a value stays behind.
    pub fn drain(&self, pending: &mut Vec<u8>, stream: Stream) -> Vec<u8> {
        if self.0.is_empty() {
            return std::mem::take(pending);
        }
        let (mut clean, mut rest) = (Vec::with_capacity(pending.len()), pending.as_slice());
        loop {
            let safe = if stream == Stream::Ended { rest.len() } else { self.undecided_from(rest) };
            let found = self.0.iter().filter_map(|entry| Some((memmem::find(rest, entry.0.as_bytes())?, entry)));
            let Some((at, (secret, label))) = found.filter(|(at, _)| *at < safe).min_by_key(|(at, _)| *at) else {
                clean.extend_from_slice(&rest[..safe]);
                *pending = rest[safe..].to_vec();
                return clean;
            };
            clean.extend_from_slice(&rest[..at]);
            clean.extend_from_slice(label.as_bytes());
            rest = &rest[at + secret.len()..];
        }
    }

    /// Where the longest unfinished value at the end of `bytes` starts.
    fn undecided_from(&self, bytes: &[u8]) -> usize {
        let longest = self.0.first().map_or(0, |(secret, _)| secret.len());
        let opens = |tail: &[u8]| {
            self.0.iter().any(|(secret, _)| secret.len() > tail.len() && secret.as_bytes().starts_with(tail))
        };
        (bytes.len().saturating_sub(longest)..bytes.len()).find(|&at| opens(&bytes[at..])).unwrap_or(bytes.len())
    }
}

/// Whether more bytes may follow.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stream {
    Open,
    Ended,
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn a_url_and_its_password_are_both_hidden() {
        let redactor = Redactor::new(&[("DB".into(), "postgres://app:hunter22@db/x".into()), ("N".into(), "1".into())]);
        let mut text = "1 postgres://app:hunter22@db/x, hunter22".to_owned();
        redactor.text(&mut text);
        assert_eq!(text, "1 [redacted DB], [redacted DB]");
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn how_the_output_is_split_changes_nothing(text in "[ab]{0,60}", step in 1usize..9) {
            let redactor = Redactor::new(&[("X".into(), "abab".into()), ("Y".into(), "ababbb".into())]);
            let (mut pending, mut streamed) = (Vec::new(), Vec::new());
            for piece in text.as_bytes().chunks(step) {
                pending.extend_from_slice(piece);
                streamed.extend(redactor.drain(&mut pending, Stream::Open));
            }
            streamed.extend(redactor.drain(&mut pending, Stream::Ended));
            let mut whole = text;
            redactor.text(&mut whole);
            prop_assert!(!whole.contains("abab"));
            prop_assert_eq!(String::from_utf8(streamed).unwrap(), whole);
        }
    }
}
