//! Reads what bash's `declare -p` prints. A command can forge it, so it is parsed and never evaluated.

use super::Value;

/// Each variable that has a plain value. Arrays are left out, since no program can be given one.
pub fn parse(mut listing: &[u8]) -> impl Iterator<Item = (String, Value)> {
    let lines = std::iter::from_fn(move || (!listing.is_empty()).then(|| line(&mut listing)));
    lines.flatten()
}

/// Consumes one line, such as `declare -x NAME="value"`. Before bash 5.2 the value may span lines.
fn line(rest: &mut &[u8]) -> Option<(String, Value)> {
    let head = String::from_utf8_lossy(take_until(rest, b"=\n")).into_owned();
    if rest.split_off_first() != Some(&b'=') {
        return None;
    }
    let value = match *rest {
        [b'"', ..] => quoted(rest, 1, b'"', plain_escape),
        [b'$', b'\'', ..] => quoted(rest, 2, b'\'', c_escape),
        _ => None,
    };
    take_until(rest, b"\n");
    rest.split_off_first();
    let ["declare", flags, name] = head.split(' ').collect::<Vec<_>>()[..] else { return None };
    let value = value.filter(|value| !value.contains(&0))?;
    Some((name.to_owned(), if flags.contains('x') { Value::Exported(value) } else { Value::Unexported(value) }))
}

fn take_until<'a>(rest: &mut &'a [u8], ends: &[u8]) -> &'a [u8] {
    let taken;
    (taken, *rest) = rest.split_at(rest.iter().position(|byte| ends.contains(byte)).unwrap_or(rest.len()));
    taken
}

/// Consumes a string whose opening quote has `opening` bytes.
fn quoted(rest: &mut &[u8], opening: usize, closing: u8, escape: fn(&mut &[u8]) -> Option<u8>) -> Option<Vec<u8>> {
    *rest = &rest[opening..];
    let mut value = Vec::new();
    loop {
        match *rest.split_off_first()? {
            b'\\' => value.push(escape(rest)?),
            byte if byte == closing => return Some(value),
            byte => value.push(byte),
        }
    }
}

fn plain_escape(rest: &mut &[u8]) -> Option<u8> {
    rest.split_off_first().copied()
}

fn c_escape(rest: &mut &[u8]) -> Option<u8> {
    if rest.first()?.is_ascii_digit() {
        return u8::from_str_radix(str::from_utf8(rest.split_off(..3)?).ok()?, 8).ok();
    }
    Some(match *rest.split_off_first()? {
        b'a' => 7,
        b'b' => 8,
        b't' => 9,
        b'n' => 10,
        b'v' => 11,
        b'f' => 12,
        b'r' => 13,
        b'E' => 27,
        byte => byte,
    })
}

#[cfg(test)]
mod tests {
    use std::ffi::OsStr;
    use std::os::unix::ffi::OsStrExt;
    use std::process::Command;

    use proptest::prelude::*;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    #[test]
    fn an_older_bash_is_understood_and_arrays_are_passed_over() {
        let listing =
            b"declare -ax L=([0]=\"a\")\ndeclare -x N\ndeclare -x A=\"1\n\\$2\"\ndeclare -- B=\"\"\ndeclare -x C=\"";
        let expected =
            [("A".to_owned(), Value::Exported(b"1\n$2".into())), ("B".to_owned(), Value::Unexported(vec![]))];
        assert_eq!(parse(listing).collect::<Vec<_>>(), expected);
    }

    proptest! {
        #![proptest_config(Config {
            cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default()
        })]

        #[test]
        fn any_value_comes_back_from_bash(value in prop::collection::vec(1u8.., 0..24), locale in "C|C\\.UTF-8") {
            let mut bash = Command::new("bash");
            bash.args(["-c", "declare -p V"]).env("LC_ALL", locale).env("V", OsStr::from_bytes(&value));
            let listing = bash.output().unwrap().stdout;
            prop_assert_eq!(parse(&listing).collect::<Vec<_>>(), [("V".to_owned(), Value::Exported(value))]);
        }
    }
}
