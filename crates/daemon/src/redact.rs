//! Keeping the secrets that `env_from` passes out of a command's text: results, prompts and the audit log.
//!
//! It guards against accidents, such as a connection string in an error. A command that has a value can encode it.
//! A file's content and a raw stream are never altered, since whoever gets them may write them back.

use std::sync::OnceLock;

use memchr::memmem;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// Shorter values, such as `1` or `dev`, would blot out ordinary text, and protect nothing.
const SHORTEST: usize = 4;
/// Letters that run on for this long are no word.
const LONG: usize = 16;

/// The values to hide, each with the mark that replaces it.
#[derive(Default)]
pub struct Redactor(OnceLock<Vec<(String, String)>>);

impl Redactor {
    /// Takes in a session's variables, once its shell has read them.
    pub fn learn(&self, variables: &[(String, String)]) {
        let mut entries = Vec::new();
        for (name, value) in variables {
            entries.extend(secrets_in(name, value).map(|secret| (secret.to_owned(), format!("[redacted {name}]"))));
        }
        // Of two that start at one place, the longer must win.
        entries.sort_by_key(|(secret, _)| std::cmp::Reverse(secret.len()));
        _ = self.0.set(entries);
    }

    fn entries(&self) -> &[(String, String)] {
        self.0.get().map_or(&[], Vec::as_slice)
    }

    /// Whether there is nothing to hide.
    pub fn is_empty(&self) -> bool {
        self.entries().is_empty()
    }

    /// One that hides only single words with no syntax in them. An agent may have written the file that the values come
    /// from, and must not be able to hide code from the person who approves it.
    pub fn for_prompts(&self) -> Self {
        let is_word =
            |secret: &str| secret.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"+-./:=@_%".contains(&byte));
        Self(Vec::from_iter(self.entries().iter().filter(|(secret, _)| is_word(secret)).cloned()).into())
    }

    /// One of its marks that `text` holds.
    pub fn mark_in(&self, text: &str) -> Option<&str> {
        self.entries().iter().map(|(_, mark)| mark.as_str()).find(|mark| text.contains(mark))
    }

    /// Redacts every text in a message.
    pub fn message<T: Serialize + DeserializeOwned>(&self, message: &mut T) {
        if !self.is_empty() {
            let mut fields = serde_json::to_value(&*message).expect("a message is JSON");
            self.json(&mut fields);
            *message = serde_json::from_value(fields).expect("only texts were changed");
        }
    }

    pub fn json(&self, value: &mut Value) {
        match value {
            Value::String(text) => self.text(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|field| self.json(field)),
            _ => {}
        }
    }

    /// Redacts a whole text.
    pub fn text(&self, text: &mut String) {
        if self.entries().iter().any(|(secret, _)| text.contains(secret)) {
            let mut bytes = std::mem::take(text).into_bytes();
            *text = String::from_utf8_lossy(&self.drain(&mut bytes, Stream::Ended)).into_owned();
        }
    }

    /// Takes from `pending` all that can be passed on, redacted. What may be the start of a value stays behind.
    pub fn drain(&self, pending: &mut Vec<u8>, stream: Stream) -> Vec<u8> {
        let find = |secret: &str, from: usize| memmem::find(&pending[from..], secret.as_bytes()).map(|at| from + at);
        // Where each value next occurs. Searching for all again after each match would take quadratic time.
        let mut next = Vec::from_iter(self.entries().iter().map(|entry| (find(&entry.0, 0), entry)));
        let (mut clean, mut done, mut safe) = (Vec::with_capacity(pending.len()), 0, None);
        let safe = loop {
            let undecided = || done + self.undecided_from(&pending[done..]);
            let end = if stream == Stream::Ended { pending.len() } else { safe.unwrap_or_else(undecided) };
            let found = next.iter().filter_map(|(at, entry)| Some((at.filter(|at| *at < end)?, *entry)));
            let Some((at, (secret, mark))) = found.min_by_key(|(at, _)| *at) else { break end };
            clean.extend_from_slice(&pending[done..at]);
            clean.extend_from_slice(mark.as_bytes());
            done = at + secret.len();
            safe = Some(end).filter(|end| *end >= done);
            for (at, (secret, _)) in next.iter_mut().filter(|(at, _)| at.is_some_and(|at| at < done)) {
                *at = find(secret, done);
            }
        };
        clean.extend(pending.drain(..safe).skip(done));
        clean
    }

    /// Where the longest unfinished value at the end of `bytes` starts.
    fn undecided_from(&self, bytes: &[u8]) -> usize {
        let longest = self.entries().first().map_or(0, |(secret, _)| secret.len());
        let opens = |tail: &[u8]| {
            self.entries().iter().any(|(secret, _)| secret.len() > tail.len() && secret.as_bytes().starts_with(tail))
        };
        (bytes.len().saturating_sub(longest)..bytes.len()).find(|&at| opens(&bytes[at..])).unwrap_or(bytes.len())
    }
}

/// What to hide of a variable: nothing if it is plainly a setting, and else its value, the password in it if it is a
/// URL, and each long line of it, since a terminal or a log changes what lies between the lines of a key.
fn secrets_in<'a>(name: &str, value: &'a str) -> impl Iterator<Item = &'a str> {
    let address = value.split_once("://").map_or(value, |(_, address)| address);
    let password = address.rsplit_once('@').and_then(|(user, _)| user.split_once(':')).map(|(_, password)| password);
    let is_secret = password.is_some() || is_named_as_secret(name, value) || !is_plain(value);
    let lines =
        value.lines().map(str::trim).filter(move |line| *line != value && line.len() >= LONG && !is_plain(line));
    let is_flag = |text: &str| ["true", "false", "none", "null"].iter().any(|flag| flag.eq_ignore_ascii_case(text));
    let all = [value].into_iter().chain(password).chain(lines);
    all.filter(move |secret| is_secret && secret.len() >= SHORTEST && !is_flag(secret))
}

/// `DB_PASS` and `SECRET_KEY_BASE` name secrets. `TOKEN_TTL`, and `PASSWORD_TIMEOUT` with a number, do not.
fn is_named_as_secret(name: &str, value: &str) -> bool {
    const ANYWHERE: [&str; 4] = ["PASSWORD", "PASSWD", "PASSPHRASE", "SECRET"];
    const LAST: [&str; 10] = ["KEY", "TOKEN", "PASS", "PWD", "PW", "PIN", "AUTH", "SALT", "CREDENTIAL", "CREDENTIALS"];
    let name = name.to_ascii_uppercase();
    let stem = name.trim_end_matches(|it: char| it.is_ascii_digit() || it == '_');
    ANYWHERE.iter().chain(&LAST).any(|word| stem.ends_with(word))
        || ANYWHERE.iter().any(|word| name.contains(word)) && value.parse::<f64>().is_err()
}

/// Whether a value is only words and small numbers, as `3000`, `us-east-1` and `http://localhost:8080/v1` are.
fn is_plain(value: &str) -> bool {
    value.split([' ', '.', ',', ':', '/', '_', '-', '@']).all(|part| {
        let all = |test: fn(&u8) -> bool, from: usize| part.as_bytes().iter().skip(from).all(test);
        let is_word =
            all(u8::is_ascii_alphabetic, 0) && (all(u8::is_ascii_lowercase, 1) || all(u8::is_ascii_uppercase, 0));
        is_word && part.len() < LONG
            || all(u8::is_ascii_digit, 0) && part.len() <= 5
            || all(u8::is_ascii_alphanumeric, 0) && part.len() < SHORTEST
    })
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

    fn redactor(variables: &[(&str, &str)]) -> Redactor {
        let redactor = Redactor::default();
        redactor.learn(&Vec::from_iter(variables.iter().map(|&(name, value)| (name.into(), value.into()))));
        redactor
    }

    #[test]
    fn a_url_its_password_and_the_lines_of_a_key_are_hidden() {
        let key = "-----BEGIN KEY-----\nMIIEvQIBADANBgkqhkiG9w0\n-----END KEY-----";
        let redactor = redactor(&[("DB", "postgres://app:letmein@db/x"), ("N", "1"), ("PEM", key)]);
        let mut text = format!("1 postgres://app:letmein@db/x, letmein {}", key.replace('\n', "\r\n"));
        redactor.text(&mut text);
        assert_eq!(text, "1 [redacted DB], [redacted DB] -----BEGIN KEY-----\r\n[redacted PEM]\r\n-----END KEY-----");
    }

    #[test]
    fn settings_are_told_from_what_can_be_a_secret() {
        let settings = "DEBUG=true AUTH=False PORT=3000 TOKEN_TTL=86400 PASSWORD_TIMEOUT=3600 MAX_TOKENS=4096 \
            NODE_ENV=development LOG=INFO HOST=127.0.0.1 AWS_REGION=us-east-1 AUTH_URL=http://localhost:8080/v1 \
            TZ=Europe/Paris KEY_PATH=/etc/app/key.pem MODEL=gpt-4o-mini FROM=me@example.com REDIS=redis://cache:6379/0";
        let secrets = "DB_PASSWORD=postgres PIN=1234 apiKey=test TOKEN_2=abcd SECRET_KEY_BASE=correct-horse X=hunter22 \
            X=sk_live_4eC39HqLyjWD X=12345678 X=qwertyuiopasdfgh X=aBcDeFgH X=pa$$word X=root:root@db \
            X=https://hooks.example.com/T024BE7LD/x X=https://example.com/?key=abc X=550e8400-e29b-41d4-a716-4466";
        for (variables, are_hidden) in [(settings, false), (secrets, true)] {
            for (name, value) in variables.split(' ').map(|it| it.split_once('=').unwrap()) {
                assert_eq!(secrets_in(name, value).next() == Some(value), are_hidden, "{name}={value}");
            }
        }
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        #[test]
        fn how_the_output_is_split_changes_nothing(text in "[ab]{0,60}", step in 1usize..9) {
            let redactor = redactor(&[("X_KEY", "abab"), ("Y_KEY", "ababbb"), ("Z_KEY", "bbaa")]);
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
