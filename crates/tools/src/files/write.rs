//! `write_file`.

use palier_types::Hash;
use palier_types::v1::{ErrorCode, WriteFileArgs, WriteFileOutput, tool_result::Output};

use super::{
    Call, Description, Halt, count, encoding,
    record::Intent,
    sentences,
    store::{self, Target},
};
use crate::{Seen, Version};
use palier_workspace::{Done, Failure, diff, limits::MAX_FILE_BYTES, text::Encoding};

pub fn write_file(call: &Call, args: &WriteFileArgs) -> Result<Done, Halt> {
    // When two calls create one file, the loser starts again, and its checks then see the winner's file.
    match attempt(call, args) {
        Err(Halt::Failed(Failure::Error(ErrorCode::AlreadyExists, _))) => attempt(call, args),
        outcome => outcome,
    }
}

fn attempt(call: &Call, args: &WriteFileArgs) -> Result<Done, Halt> {
    let named = encoding::named(args.encoding())?;
    let mut place = store::reach_file(call, &args.path)?;
    let shown = call.show(&place.path);
    let target = store::claim(call, &place, "write", MAX_FILE_BYTES)?;
    let (old, is_protected) = (target.bytes(), target.is_protected());
    let encoding = Encoding::to_write(old, named);
    let old_encoding = old.and_then(|old| Encoding::of(old, None));
    // A guess gives way to the encoding that is named, and UTF-16 with no mark is text once it is named.
    let read_as = old_encoding.filter(|own| !own.is_guess).or_else(|| Encoding::of(old?, Some(encoding)));
    let old_text = read_as.zip(old).map(|(encoding, bytes)| encoding.decode(bytes).0);
    let text = args.content.strip_prefix('\u{feff}').filter(|_| encoding.is_marked).unwrap_or(&args.content);
    let encode =
        || store::check_size(encoding.encode(text).map_err(|it| encoding::lacks(&shown, encoding, it))?, &shown);

    call.confirm(
        &place,
        |sealer| old.iter().for_each(|bytes| _ = sealer.bytes(bytes)),
        || {
            let new = encode()?;
            let how = if encoding.is_utf8() { String::new() } else { format!(", in {}", encoding.label()) };
            let size = count(new.len(), "byte", "bytes") + &how;
            let summary = match (old, &old_text) {
                (None, _) => format!("Create {shown} ({size})"),
                (Some(old), Some(_)) => format!("Overwrite {shown} ({} to {size})", old.len()),
                (Some(old), None) => format!("Overwrite the binary file {shown} ({} to {size})", old.len()),
            };
            let of_text = || diff::unified(&shown, old_text.as_deref(), Some(text), usize::MAX);
            Ok(Description {
                summary,
                diff: target.diff_to_approve(&shown, &new, of_text),
                warning: call.foresee(&place, Intent::Write { old, new: Some(&new) })?,
                is_protected,
            })
        },
    )?;

    let bytes = encode()?;
    let output = Output::WriteFile(WriteFileOutput { bytes_written: bytes.len() as u64, created: old.is_none() });
    let endings = old_text.as_deref().and_then(line_endings).zip(line_endings(text)).filter(|(old, new)| old != new);
    let notes = [
        encoding_note(old_encoding, encoding),
        endings.map(|(old, new)| format!("This changed its line endings from {old} to {new}.")),
        if old.is_none() { call.near_name(&place).map(|near| format!("This is a new file. {near}")) } else { None },
    ];
    if let Target::Protected(draft) = &target {
        return Err(draft.hold(call, &mut place, bytes, Done { output, note: sentences(notes) }));
    }
    let lasting = target.put(call, &mut place, "write", &bytes)?;
    let replaced = old.filter(|old| *old != bytes).map(Hash::of).zip(place.stat.map(|stat| stat.mark()));
    _ = call.seen.set(Seen { path: place.path.clone(), version: Version::Content(Hash::of(&bytes)), replaced });
    Ok(Done { output, note: sentences(notes.into_iter().chain([lasting])) })
}

/// Names the encoding that was written, unless the file is plain UTF-8 and was so before.
fn encoding_note(old: Option<Encoding>, new: Encoding) -> Option<String> {
    let label = new.label();
    match old {
        _ if new.is_guess => Some(format!(
            "The file keeps its encoding, which was guessed to be {label}. To write another, set `encoding`."
        )),
        Some(old) if old.label() != label => {
            let was = if old.is_guess { "seemed to be" } else { "was" };
            Some(format!("The file is now in {label}. It {was} in {}.", old.label()))
        }
        _ if new == Encoding::UTF_8 => None,
        Some(_) => Some(format!("The file keeps its encoding, {label}.")),
        None => Some(format!("The file is in {label}.")),
    }
}

/// How the lines of a text end, if any does.
fn line_endings(text: &str) -> Option<&'static str> {
    let count = |ending: &str| memchr::memmem::find_iter(text.as_bytes(), ending).count();
    match (memchr::memchr_iter(b'\n', text.as_bytes()).count(), count("\r\n")) {
        (0, _) => text.contains('\r').then_some("CR"),
        (_, 0) => Some("LF"),
        (all, crlf) if all == crlf => Some("CRLF"),
        _ => Some("a mixture of LF and CRLF"),
    }
}
