//! Unified diffs, as `diff -u` and git print them.
//!
//! Models miscount lines, so a hunk ends where its lines do. Its counts only settle what could be read in two ways.

use palier_types::v1::ErrorCode;
use palier_workspace::{Failure, name};

use super::{Change, FilePatch, Hunk, Lines};

/// What the lines above a file's hunks say.
#[derive(Default)]
struct Header {
    /// The two names, each absent for no file.
    names: Option<[Option<String>; 2]>,
    is_new: bool,
    is_deleted: bool,
    is_executable: bool,
    renamed: [Option<String>; 2],
}

pub fn parse(lines: &mut Lines) -> Result<Vec<FilePatch>, Failure> {
    let mut files = Vec::new();
    while let Some(line) = lines.peek(0) {
        if line.starts_with("diff --git ") || starts_file(lines) {
            files.push(file(lines)?);
        } else if line.starts_with("Binary files ") {
            return lines.fault(ErrorCode::Unsupported, "a binary file is to change, which a patch cannot do");
        } else if line.starts_with("+++ ") {
            return lines.malformed("a file's name has no `---` line before it, or no `@@` line after it");
        } else if line.starts_with("@@") {
            return lines.malformed("a hunk has no `---` and `+++` lines that name its file");
        } else {
            // Such as a commit message, or the fence of a code block.
            lines.at += 1;
        }
    }
    Ok(files)
}

fn starts_file(lines: &Lines) -> bool {
    ["--- ", "+++ ", "@@"].iter().enumerate().all(|(at, start)| lines.peek(at).is_some_and(|it| it.starts_with(start)))
}

/// Whether a line begins the next file, or the next mail of a series.
fn starts_part(line: &str) -> bool {
    let commit = line.strip_prefix("From ").and_then(|rest| rest.get(..40));
    line.starts_with("diff -")
        || line.starts_with("--- ")
        || commit.is_some_and(|id| id.bytes().all(|it| it.is_ascii_hexdigit()))
}

fn file(lines: &mut Lines) -> Result<FilePatch, Failure> {
    let Header { names, is_new, is_deleted, is_executable, renamed: [from, move_to] } = header(lines)?;
    let mut hunks = Vec::new();
    while let Some(header) = lines.take("@@") {
        hunks.push(hunk(lines, header)?);
    }
    let [old, new] = names.unwrap_or_default();
    let (is_new, is_deleted) =
        (is_new || old.is_none() && from.is_none(), is_deleted || new.is_none() && from.is_none());
    // Without git's word for it, two names mean no rename: `diff -u` is often given a backup and the file.
    let Some(path) = from.or(new).or(old) else { return lines.malformed("the file above has no name") };
    let change = if is_new {
        let Some(text) = hunks.iter().map(Hunk::added_text).collect() else {
            return lines.malformed("the new file above has lines that do not start with `+`");
        };
        Change::Add { text, replaces: None, is_executable }
    } else if is_deleted {
        Change::Delete(Some(hunks))
    } else if hunks.is_empty() && move_to.is_none() {
        return lines.malformed("a hunk was expected, after `---` and `+++` lines");
    } else {
        Change::Update { passes: Vec::from_iter(Some(hunks).filter(|hunks| !hunks.is_empty())), move_to }
    };
    Ok(FilePatch { path, change })
}

fn header(lines: &mut Lines) -> Result<Header, Failure> {
    const BEYOND_A_PATCH: [&str; 5] =
        ["old mode ", "copy from ", "GIT binary patch", "Binary files ", "new file mode 1"];
    const OF_NO_CONSEQUENCE: [&str; 3] = ["index ", "similarity index ", "dissimilarity index "];
    let mut header = Header::default();
    if let Some(both) = lines.take("diff --git ") {
        // These count only for an empty file, whose two names are the same.
        let halves = both.split_at_checked(both.len() / 2);
        header.names = halves.map(|(old, new)| without_prefixes([path(old), path(new)]));
        loop {
            if let Some(mode) = lines.take("new file mode 100") {
                (header.is_new, header.is_executable) = (true, mode.starts_with('7'));
            } else if lines.take("deleted file mode ").is_some() {
                header.is_deleted = true;
            } else if let Some(from) = lines.take("rename from ") {
                header.renamed[0] = path(from);
            } else if let Some(to) = lines.take("rename to ") {
                header.renamed[1] = path(to);
            } else if BEYOND_A_PATCH.iter().any(|start| lines.peek(0).is_some_and(|line| line.starts_with(start))) {
                let problem =
                    "a mode, a link, a copy or a binary file is asked for. A patch changes only text: use bash";
                return lines.fault(ErrorCode::Unsupported, problem);
            } else if !OF_NO_CONSEQUENCE.iter().any(|start| lines.take(start).is_some()) {
                break;
            }
        }
    }
    if starts_file(lines) {
        header.names = Some(without_prefixes(["--- ", "+++ "].map(|start| lines.take(start).and_then(path))));
    }
    Ok(header)
}

/// The name at the start of `text`, as a tool takes it, unless it stands for no file.
fn path(text: &str) -> Option<String> {
    let (name, time) = text.trim().split_once('\t').unwrap_or((text.trim(), ""));
    // `diff -N` gives a missing file the time 0, in the local zone.
    if name == "/dev/null" || time.starts_with("1970-01-01") || time.starts_with("1969-12-31") {
        return None;
    }
    Some(match gix_quote::ansi_c::undo(name.into()) {
        Ok((bytes, _)) if name.starts_with('"') => {
            name::escape(<std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(&bytes).as_ref())
        }
        _ => name.to_owned(),
    })
}

/// Takes away git's `a/` and `b/`, if both names have theirs.
fn without_prefixes([old, new]: [Option<String>; 2]) -> [Option<String>; 2] {
    let has = |name: &Option<String>, prefix| name.as_ref().is_none_or(|name| name.starts_with(prefix));
    let length = if has(&old, "a/") && has(&new, "b/") { 2 } else { 0 };
    [old, new].map(|name| name.map(|name| name[length..].to_owned()))
}

fn hunk(lines: &mut Lines, header: &str) -> Result<Hunk, Failure> {
    let mut hunk = Hunk::default();
    let counts = hunk.take_header(header);
    while let Some(line) = lines.peek(0) {
        let is_complete = counts == Some(hunk.counts);
        // What follows the last hunk of a mail is its signature.
        let is_signature = is_complete && line.trim_end() == "--";
        // A removed line can start with `-- `, and an added one with `++ `. Then the counts say so.
        let ends_with_these = counts == Some(hunk.counts.map(|count| count + 1));
        let is_header = starts_file(lines) && (!ends_with_these || line.contains('/'));
        if is_signature || is_header || !hunk.push(line) {
            break;
        }
        lines.at += 1;
    }
    hunk.trim();
    // A line that lacks its mark must not pass for the end, or the rest of the hunk would be dropped without a word.
    let is_content = |line: &&str| line.starts_with(['+', '-', '@']) && line.trim_end() != "--" && *line != "---";
    let rest = lines.all[lines.at..].iter().copied();
    let mut rest = rest.take_while(|line| !starts_part(line));
    if hunk.is_empty() || !lines.peek(0).is_some_and(|line| line.starts_with("@@")) && rest.any(|it| is_content(&it)) {
        return lines.malformed("a line of a hunk was expected, which starts with a space, `-` or `+`");
    }
    Ok(hunk)
}
