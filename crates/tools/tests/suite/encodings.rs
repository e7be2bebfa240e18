//! Files that are not plain UTF-8.

use encoding_rs::{
    BIG5, EUC_JP, EUC_KR, GB18030, GBK, SHIFT_JIS, UTF_8, UTF_16BE, UTF_16LE, WINDOWS_1251, WINDOWS_1252,
};
use palier_tools::FileCall;
use palier_workspace::Failure;
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};

use crate::fixture::*;

const JAPANESE: &str = "// 結果を表示するソフトの設定です\npath = \"C:\\data\"\n";

fn with(encoding: &str, mut call: FileCall) -> FileCall {
    *match &mut call {
        FileCall::ReadFile(args) => &mut args.encoding,
        FileCall::Grep(args) => &mut args.encoding,
        FileCall::WriteFile(args) => &mut args.encoding,
        FileCall::EditFile(args) => &mut args.encoding,
        other => panic!("{other:?}"),
    } = Some(encoding.into());
    call
}

#[track_caller]
fn says(f: &Fixture, call: FileCall, words: &str) {
    let done = f.run(call).unwrap();
    assert!(format!("{done:?}").contains(words) || done.note.contains(words), "{done:?}");
}

#[test]
fn a_legacy_encoding_is_detected_named_and_kept() {
    let f = Fixture::new();
    for (codec, text, word, other) in [
        (SHIFT_JIS, JAPANESE, "表示", "予定"),
        (EUC_JP, JAPANESE, "表示", "予定"),
        (GBK, "# 这是一个用于测试的配置文件，请不要修改。\n", "测试", "生产"),
        (BIG5, "# 這是一個用於測試的設定檔，請不要修改。\n", "測試", "許功"),
        (EUC_KR, "# 이것은 시험을 위한 설정 파일입니다.\n", "시험", "운영"),
        (WINDOWS_1251, "# Это файл настроек для проверки.\n", "проверки", "работы"),
        (WINDOWS_1252, "# Le café coûte 3 € à l’entrée.\n", "café", "thé"),
    ] {
        // The second is read in pieces, and its first piece is ASCII.
        for padding in [0, 20_000] {
            let text = "plain\n".repeat(padding) + text;
            f.put("a", codec.encode(&text).0);
            let (page, note) = f.page("a", padding as u64, None);
            assert_eq!((&*page.content, &*page.encoding), (&text[6 * padding..], codec.name()));
            assert!(note.contains(codec.name()) && note.contains("`encoding`"), "{note}");
            for pattern in [word, "^[#/]"] {
                assert_eq!(f.search(pattern, |_| {}).matches[0].text, page.content.lines().next().unwrap());
                says(&f, grep(pattern, "."), &format!("a ({}, a guess)", codec.name()));
            }
            says(&f, edit("a", word, other), codec.name());
            assert!(f.bytes("a") == *codec.encode(&text.replace(word, other)).0);
            says(&f, write("a", &text), codec.name());
            assert!(f.bytes("a") == *codec.encode(&text).0);
        }
    }
}

#[test]
fn clean_utf8_gets_no_note() {
    let f = Fixture::new();
    for call in
        [write("a", "表 é \u{fffd}\n"), read("a"), with("utf-8", read("a")), grep("é", "."), edit("a", "é", "e")]
    {
        assert_eq!(f.run(call).unwrap().note, "");
    }
}

#[test]
fn a_backslash_is_not_half_of_a_character() {
    let f = Fixture::new();
    // The last two bytes are NEC's spelling of `≒`, which an encoder would spell otherwise.
    let file = |text: &str| [&*SHIFT_JIS.encode(text).0, b"\x87\x90"].concat();
    f.put("a", file(JAPANESE));
    assert_eq!(Vec::from_iter(f.search(r"\\", |_| {}).matches.iter().map(|found| found.line)), [2]);
    f.run(edit_all("a", "\\", "/")).unwrap();
    f.run(edit("a", "data\"\n≒", "logs\"\n≒")).unwrap();
    assert_error(f.run(edit("a", "logs", "¥")), "U+00A5");
    assert_eq!(f.bytes("a"), file(&JAPANESE.replace("\\data", "/logs")));

    // This is too little for the detector.
    f.put("a", SHIFT_JIS.encode("x = \"表\\n\"").0);
    assert_error(f.run(edit_all("a", "\\", "/")), "half of a character");
    f.run(with("shift_jis", edit_all("a", "\\", "/"))).unwrap();
    assert_eq!(f.bytes("a"), *SHIFT_JIS.encode("x = \"表/n\"").0);
}

#[test]
fn utf8_with_a_stray_byte_is_announced_and_can_be_named() {
    let f = Fixture::new();
    let file = |first: &str, last: &str| [first.as_bytes(), b" \x92 ", last.as_bytes()].concat();
    f.put("a", file("déjà", "vu\n"));
    says(&f, read("a"), "For UTF-8 with stray bytes, that is \"utf-8\"");
    says(&f, grep("déjà", "."), "a guess");
    assert_error(f.run(edit("a", "déjà", "x")), "not valid UTF-8");
    f.run(edit("a", "vu", "lu")).unwrap();

    says(&f, with("utf-8", read("a")), "déjà \u{fffd} lu");
    says(&f, with("utf-8", read("a")), "show as U+FFFD");
    assert_eq!(revealed(f.run(with("utf-8", grep("déjà", ".")))), ["a"]);
    f.run(with("utf-8", edit("a", "déjà \u{fffd}", "été \u{fffd}"))).unwrap();
    assert_error(f.run(with("utf-8", edit("a", "été \u{fffd} lu", "1 \u{fffd} 2"))), "would lose them");
    assert_eq!(f.bytes("a"), file("été", "lu\n"));
    f.run(with("utf-8", edit("a", "\u{fffd}", "’"))).unwrap();
    assert_eq!(f.text("a"), "été ’ lu\n");

    f.put("a", b"\xc3-\xa9");
    assert_error(f.run(with("utf-8", edit("a", "-", ""))), "how the bytes beside it read");
    assert_eq!(f.bytes("a"), b"\xc3-\xa9");
}

#[test]
fn a_mark_is_named_and_outranks_the_argument() {
    let f = Fixture::new();
    for (file, label) in [(utf16("é\n", u16::to_be_bytes), "UTF-16BE"), ("\u{feff}é\n".into(), "UTF-8 with BOM")] {
        f.put("a", &file);
        for call in [read("a"), with("gbk", read("a")), grep("é", "."), with(label, write("a", "é\n"))] {
            says(&f, call, label);
        }
        assert_eq!(f.bytes("a"), file);
    }
}

#[test]
fn utf16_with_no_mark_is_text_once_it_is_named() {
    let f = Fixture::new();
    let file = |text| utf16(text, u16::to_le_bytes)[2..].to_vec();
    f.put("a", file("one\r\n"));
    says(&f, read("a"), "binary");
    f.run(with("utf-16le", edit("a", "one", "two\nthree"))).unwrap();
    assert_eq!(f.bytes("a"), file("two\r\nthree\r\n"));
    assert_eq!(revealed(f.run(with("utf-16le", grep("^three$", ".")))), ["a"]);
    f.run(with("utf-16le", write("a", "four"))).unwrap();
    assert_eq!(f.bytes("a"), file("four"));
}

#[test]
fn a_write_can_choose_the_encoding_and_says_what_it_changed() {
    let f = Fixture::new();
    says(&f, with("sjis", write("a", JAPANESE)), "is in Shift_JIS");
    assert_error(f.run(write("a", "😀")), "U+1F600");
    says(&f, with("utf-8", write("a", "😀\r\n")), "is now in UTF-8. It seemed to be in Shift_JIS.");
    assert_eq!(f.run(with("", write("a", "1\r\n2"))).unwrap().note, "");
    says(&f, write("a", "1\n2\n"), "line endings from CRLF to LF");
    says(&f, write("a", "1\r\n2\n"), "from LF to a mixture");
    f.run(with("utf-16", write("a", "x"))).unwrap();
    for call in [read("a"), grep("x", "."), write("a", "y"), edit("a", "x", "y")] {
        assert_error(f.run(with("klingon", call)), "`encoding` is \"klingon\"");
    }
    assert_eq!(f.bytes("a"), utf16("x", u16::to_le_bytes));
}

#[test]
fn an_encoding_hides_nothing_from_whoever_approves_a_protected_file() {
    let f = Fixture::new();
    f.put(".envrc", "echo hi\n");
    // A shell sees `|` in the first, and `rm x` in the second.
    for (call, seen) in [
        (with("shift_jis", edit(".envrc", "hi", "ポsh")), r"+echo \x83|sh"),
        (with("utf-16be", write(".envrc", "\u{726d}\u{2078}")), "rm x"),
    ] {
        let diff = plan(&f.workspace, &call, &allow, &Sink).unwrap().diff;
        assert!(diff.contains(seen), "{diff}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn an_edit_keeps_every_other_byte_whatever_they_are(
        codec in select(vec![UTF_8, UTF_16LE, UTF_16BE, SHIFT_JIS, EUC_JP, EUC_KR, GBK, GB18030, BIG5, WINDOWS_1252]),
        parts in vec(vec(prop_oneof![0x80..=0xff_u8, 0x30..0x7f_u8], 0..150), 2..5),
    ) {
        let encode = |text: &str| match codec.name() {
            "UTF-16LE" => utf16(text, u16::to_le_bytes)[2..].to_vec(),
            "UTF-16BE" => utf16(text, u16::to_be_bytes)[2..].to_vec(),
            _ => text.into(),
        };
        let file = |word| {
            let parts = Vec::from_iter(parts.iter().map(|part| &part[..part.len() & !1]));
            [encode(" "), parts.join(&encode(word)[..])].concat()
        };
        let f = Fixture::new();
        f.put("a", file("#$%"));
        let edited: Result<_, Failure> = f.run(with(codec.name(), edit_all("a", "#$%", "!(+)!")));
        prop_assert!(edited.is_ok(), "{:?}", edited);
        prop_assert_eq!(f.bytes("a"), file("!(+)!"));
    }
}
