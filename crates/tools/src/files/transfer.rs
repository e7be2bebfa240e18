//! `Upload`, `Download` and `Stat`: files as bytes, for programs rather than models.

use std::{
    fs::File,
    io::{self, Read, Write},
    os::unix::fs::FileExt,
    path::Path,
};

use palier_types::MAX_STORED_BYTES;
use palier_types::v1::{ErrorCode, FileInfo, WriteFileOutput, tool_result::Output};
use palier_workspace::{
    Done, Failure, diff,
    limits::MAX_FILE_BYTES,
    resolve::{Last, Place},
    rewrite,
    sys::{Kind, Stat},
};

use super::{
    Call, Description, Halt, count,
    list::entry_kind,
    record::Intent,
    store::{self, Target},
};
use crate::{Seen, Upload, Version};

/// As much as a pipe holds.
const PIECE_BYTES: usize = 64 << 10;

/// What the undo store can keep passes through memory, as for `write_file`. Anything larger is copied piece by piece.
pub fn upload(call: &Call, upload: &Upload, mut source: &File) -> Result<Done, Halt> {
    let mut place = store::reach_file(call, &upload.path)?;
    let (shown, created) = (call.show(&place.path), place.stat.is_none());
    let size = count(upload.size, "byte", "bytes");
    let summary = match place.stat {
        Some(stat) => format!("Overwrite {shown} with an upload ({} to {size})", stat.size),
        None => format!("Create {shown} from an upload ({size})"),
    };
    let output = Output::WriteFile(WriteFileOutput { bytes_written: upload.size as u64, created });
    let mut new = None;
    if upload.size <= MAX_STORED_BYTES {
        source.read_exact(new.insert(vec![0; upload.size])).map_err(|error| Failure::os("take the upload", error))?;
    }
    let lasting = match new {
        Some(new) if place.stat.is_none_or(|stat| stat.size <= MAX_STORED_BYTES as u64) => {
            let target = store::claim(call, &place, "write", MAX_STORED_BYTES)?;
            confirm(call, &place, &target, &new, summary)?;
            if let Target::Protected(draft) = &target {
                let new = store::check_size(new, &shown)?;
                return Err(draft.hold(call, &mut place, new, Done { output, note: String::new() }));
            }
            target.put(call, &mut place, "write", &new)?
        }
        new => put_large(call, &mut place, new.as_deref(), (source, upload.size), summary)?,
    };
    _ = call.seen.set(Seen { path: place.path.clone(), version: Version::Content(upload.hash), replaced: None });
    Ok(Done { output, note: lasting.unwrap_or_default() })
}

/// A person is shown a diff if both contents are text.
fn confirm(call: &Call, place: &Place, target: &Target, new: &[u8], summary: String) -> Result<(), Halt> {
    fn text(bytes: &[u8]) -> Option<&str> {
        str::from_utf8(bytes).ok().filter(|text| text.len() <= MAX_FILE_BYTES && !text.contains('\0'))
    }
    let (shown, old) = (call.show(&place.path), target.bytes());
    let of_text = || match (old.map(text), text(new)) {
        (Some(None), _) | (_, None) => String::new(),
        (old, new) => diff::unified(&shown, old.flatten(), new, usize::MAX),
    };
    let describe = || {
        let warning = call.foresee(place, Intent::Write { old, new: Some(new) })?;
        let diff = target.diff_to_approve(&shown, new, of_text);
        Ok(Description { summary, diff, warning, is_protected: target.is_protected() })
    };
    call.confirm(place, |sealer| old.iter().for_each(|bytes| _ = sealer.bytes(bytes)), describe)
}

/// Writes a file of which the old content or the new is too large to store. `new` is given if it is not that one.
fn put_large(
    call: &Call,
    place: &mut Place,
    new: Option<&[u8]>,
    (source, size): (&File, usize),
    summary: String,
) -> Result<Option<String>, Halt> {
    let opened = store::claim_unread(call, place, "write")?;
    let storable = opened.as_ref().filter(|opened| opened.stat.size <= MAX_STORED_BYTES as u64);
    let old = storable.map(|opened| opened.bytes(MAX_STORED_BYTES)).transpose();
    let old = old.map_err(|error| call.failed("write", &place.path, error))?;
    let intent = || Intent::Write { old: old.as_deref(), new };
    let state = opened.as_ref().map(|opened| [opened.stat.inode.1, opened.stat.changed].map(u64::to_le_bytes));
    let describe = || Ok(Description { warning: call.foresee(place, intent())?, ..summary.into() });
    call.confirm(place, |sealer| _ = sealer.bytes(state.unwrap_or_default().as_flattened()), describe)?;

    let (lasting, made) = (call.record(place, intent())?, place.missing_dirs());
    let source = new.unwrap_or_default().chain(source);
    let written = match opened {
        Some(opened) => rewrite::overwrite(&opened.file, opened.stat.size as usize, source, size),
        None => rewrite::create(place, source, size).map(|()| call.record_modes(&made, None)),
    };
    written.map_err(|error| call.failed("write", &place.path, error))?;
    Ok(lasting)
}

pub fn download(call: &Call, typed: &str, mut sink: &File) -> Result<Done, Halt> {
    let place = call.reach(typed, Last::Target)?;
    let describe = || Ok(format!("Download {}", call.show(&place.path)).into());
    let failed = |error| call.failed("read", &place.path, error);
    if let Some(palier_types::Content::File { bytes, mode }) = call.held_at(&place) {
        call.confirm(&place, |_| {}, describe)?;
        sink.write_all(&bytes).map_err(failed)?;
        return Ok(held(call, &place, bytes.len(), mode));
    }
    let opened = call.open_to_read(&place, "read")?;
    call.confirm(&place, |_| {}, describe)?;
    // A file that grows meanwhile, such as a log, is sent as far as it reached at first.
    let mut buffer = vec![0; PIECE_BYTES];
    for offset in (0..opened.stat.size).step_by(PIECE_BYTES) {
        let piece = &mut buffer[..(opened.stat.size - offset).min(PIECE_BYTES as u64) as usize];
        match opened.file.read_exact_at(piece, offset) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                return super::error(ErrorCode::Conflict, format!("{typed} was shortened while it was being read."));
            }
            read => read.and_then(|()| sink.write_all(piece)).map_err(failed)?,
        }
    }
    Ok(info(call, &place, &opened.stat))
}

pub fn stat(call: &Call, typed: &str) -> Result<Done, Halt> {
    let place = call.reach(typed, Last::Target)?;
    call.confirm(&place, |_| {}, || Ok(format!("Look at {}", call.show(&place.path)).into()))?;
    if let Some(palier_types::Content::File { bytes, mode }) = call.held_at(&place) {
        return Ok(held(call, &place, bytes.len(), mode));
    }
    let stat = place.stat.ok_or_else(|| call.missing("find", &place))?;
    let is_secret = || {
        call.secrets(&call.notable_entries(&[&place])).include_at(
            &place.dir,
            Path::new(&place.name),
            &place.path,
            &stat,
        )
    };
    if stat.kind == Kind::File && call.may_be_secret(&place.path, &stat) && is_secret() {
        return Err(call.secret(&place.path).into());
    }
    Ok(info(call, &place, &stat))
}

fn info(call: &Call, place: &Place, stat: &Stat) -> Done {
    let info = FileInfo {
        path: call.show(&place.path),
        kind: entry_kind(stat.kind).into(),
        size: if stat.kind == Kind::File { stat.size } else { 0 },
        mode: stat.mode,
        modified_at_ms: stat.modified.cast_signed().div_euclid(1_000_000),
    };
    Done { output: Output::Stat(info), note: String::new() }
}

fn held(call: &Call, place: &Place, size: usize, mode: u32) -> Done {
    let (path, kind) = (call.show(&place.path), entry_kind(Kind::File).into());
    let info = FileInfo { path, kind, size: size as u64, mode, modified_at_ms: 0 };
    Done { output: Output::Stat(info), note: "This version is held for the user's approval, and is not live.".into() }
}
