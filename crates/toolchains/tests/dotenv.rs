//! Reading values from a `.env` file.

use palier_toolchains::dotenv;

fn value_of_a(file: &str) -> Option<String> {
    dotenv(file.as_bytes(), &["A".into()]).pop().map(|(_, value)| value)
}

#[test]
fn the_usual_spellings_are_read() {
    for (file, expected) in [
        ("\u{feff}A=1\r\nB=2\r\n", "1"),
        ("export  A = a b  # note", "a b"),
        ("A=pg://u:p#w@h/d?x=y", "pg://u:p#w@h/d?x=y"),
        ("A=\nB=2", ""),
        ("A=1\n# A='2\nnonsense\nA=3", "3"),
        (r#"A="a\n\"b\" \d # c" # note"#, "a\n\"b\" \\d # c"),
        ("A='a\r\n\\nb'", "a\n\\nb"),
        ("B=secret\nA=$B${B}$HOME", "$B${B}$HOME"),
    ] {
        assert_eq!(value_of_a(file).as_deref(), Some(expected), "{file:?}");
    }
}

#[test]
fn no_other_variable_leaks_into_a_value() {
    for file in ["AA=1", "B='x\nA=inside\n'", "A=\"open\nB=secret", "A=nul\0", ""] {
        assert_eq!(value_of_a(file), None, "{file:?}");
    }
}

#[test]
fn a_carriage_return_alone_ends_a_line_so_that_no_other_value_rides_along() {
    assert_eq!(value_of_a("A=1\rB=secret\r").as_deref(), Some("1"));
}
