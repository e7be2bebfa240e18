//! `read_file` and `list_dir`.

use std::{
    ffi::OsStr,
    fs::File,
    os::unix::{ffi::OsStrExt, net::UnixListener},
};

use palier_types::v1::{EntryKind, tool_result::Output};
use palier_workspace::limits::*;

use crate::fixture::*;

#[test]
fn pages_join_up_to_the_whole_file() {
    let f = Fixture::new();
    for (line, encode) in [("é short", false), (&*"é long".repeat(100), false), ("é wide", true)] {
        let text: String = (0..5000).map(|n| format!("{n} {line}\r\n")).collect();
        f.put("big", if encode { utf16(&text, u16::to_be_bytes) } else { text.clone().into() });
        let (mut joined, mut next) = (String::new(), Some(0));
        while let Some(offset) = next {
            let (page, note) = f.page("big", offset, None);
            assert!(page.content.len() <= MAX_PAGE_BYTES && page.content.lines().count() <= 2000);
            next = page.next_offset;
            assert_eq!(page.truncated, next.is_some());
            assert!(next.is_none_or(|next| note.contains(&format!("offset = {next}"))), "{note}");
            joined += &page.content;
        }
        assert!(joined == text);
    }
}

#[test]
fn the_ends_of_a_file_are_exact() {
    let f = Fixture::new();
    f.put("a", "1\n2\n3");
    f.put("empty", "");
    let (page, _) = f.page("a", 1, Some(2));
    assert_eq!((&*page.content, page.truncated), ("2\n3", false));
    assert!(f.page("a", u64::MAX, Some(u64::MAX)).1.contains("the file has 3 lines"));
    assert_eq!(f.content("empty"), "");
    assert_error(f.run(read("missing/a")), "does not exist");
}

#[test]
fn a_line_longer_than_a_page_is_cut_and_the_next_one_can_be_read() {
    let f = Fixture::new();
    f.put("a", format!("x{}\nnext\n", "é".repeat(MAX_PAGE_BYTES)));
    let (page, note) = f.page("a", 0, None);
    assert!(page.content.ends_with('é') && page.truncated && note.contains("Line 1 was cut"));
    assert_eq!(f.page("a", page.next_offset.unwrap(), None).0.content, "next\n");
}

#[test]
fn a_binary_file_is_named_as_such() {
    let f = Fixture::new();
    f.put("a.png", b"\x89PNG\0\0text");
    let (page, note) = f.page("a.png", 0, None);
    assert!(page.content.is_empty() && note.contains("binary file of 10 bytes"));
    assert!(f.run(grep("text", "a.png")).unwrap().note.contains("binary"));
    assert_error(f.run(edit("a.png", "text", "x")), "binary");
}

#[test]
fn a_terabyte_of_holes_is_not_read() {
    let f = Fixture::new();
    f.put("sparse", "text\n".repeat(20_000));
    File::options().write(true).open(f.at("sparse")).unwrap().set_len(1 << 40).unwrap();
    assert_eq!(f.page("sparse", 0, Some(1)).0.content, "text\n");
    assert!(f.page("sparse", 20_000, None).0.truncated);
    assert!(f.files_with("absent", ".").is_empty());
    assert_error(f.run(edit("sparse", "text", "x")), "larger than");
}

#[test]
fn a_late_legacy_byte_decides_the_encoding_of_every_page() {
    let f = Fixture::new();
    f.put("a", [&"plain\n".repeat(30_000).into_bytes()[..], b"caf\xe9"].concat());
    assert_eq!(f.page("a", 0, None).0.encoding, "windows-1252");
    assert_eq!(f.page("a", 30_000, None).0.content, "café");
    assert_eq!(f.files_with("café", "."), ["a"]);
}

#[test]
fn pipes_and_sockets_are_refused_at_once() {
    let f = Fixture::new();
    f.fifo("pipe");
    let _socket = UnixListener::bind(f.at("socket")).unwrap();
    for path in ["pipe", "socket"] {
        for call in [read(path), grep("x", path), write(path, "x"), edit(path, "x", "y")] {
            assert_error(f.run(call), "not a regular file");
        }
        assert_error(f.run(list(path, 1)), "not a directory");
    }
    assert_error(f.run(read(".")), "is a directory");
}

#[test]
fn every_listed_name_opens() {
    let f = Fixture::new();
    let names: [&[u8]; 8] =
        [b"caf\xe9", br"caf\xe9", br"a\b", br"\x5c", b"new\nline", b" pad ", b"-rf", "e\u{301}".as_bytes()];
    for (number, name) in names.iter().enumerate() {
        f.put(OsStr::from_bytes(name), number.to_string());
    }
    let mut contents: Vec<_> = revealed(f.run(list(".", 1))).iter().map(|name| f.content(name)).collect();
    contents.sort();
    assert_eq!(contents.concat(), "01234567");
}

#[test]
fn a_listing_has_kinds_and_sizes_and_follows_no_link() {
    let f = Fixture::new();
    f.put("d/e/deep", "");
    f.put("d/file", "abc");
    f.link("link", "d");
    let Output::ListDir(listing) = f.run(list("", 2)).unwrap().output else { panic!() };
    let entries: Vec<_> = listing.entries.iter().map(|entry| (&*entry.name, entry.kind(), entry.size)).collect();
    use EntryKind::*;
    assert_eq!(entries, [("d", Dir, 0), ("d/e", Dir, 0), ("d/file", File, 3), ("link", Symlink, 0)]);
    assert_eq!(revealed(f.run(list("link", 1))), ["e", "file"]);
}

#[test]
fn a_long_listing_keeps_its_upper_levels() {
    let f = Fixture::new();
    (0..MAX_ENTRIES).for_each(|n| f.put(format!("a/{n}"), ""));
    f.put("z", "");
    let Output::ListDir(listing) = f.run(list(".", 2)).unwrap().output else { panic!() };
    assert!(listing.truncated && listing.entries.len() == MAX_ENTRIES);
    assert_eq!(listing.entries.last().unwrap().name, "z");
}
