//! `write_file`.

use std::io;

use palier_types::v1::{WriteFileArgs, WriteFileOutput, tool_result::Output};

use super::{
    Call, Description, Halt, count, error,
    record::Intent,
    store::{self, Target},
};
use palier_workspace::{Done, diff, resolve::Last, text::Encoding};

pub fn write_file(call: &Call, args: &WriteFileArgs) -> Result<Done, Halt> {
    // When two calls create one file, the loser starts again, and its checks then see the winner's file.
    match attempt(call, args)? {
        Some(done) => Ok(done),
        None => attempt(call, args)?.map_or_else(|| error(format!("{} keeps changing; try again.", args.path)), Ok),
    }
}

fn attempt(call: &Call, args: &WriteFileArgs) -> Result<Option<Done>, Halt> {
    let mut place = call.reach_writable(&args.path, Last::Target)?;
    if args.path.ends_with('/') || args.path.ends_with("/.") {
        return error(format!("Cannot write {}: that spells a directory. Name a file in it.", args.path));
    }
    let shown = call.show(&place.path);
    let target = store::claim(call, &place, "write")?;
    let (old, is_protected) = (target.bytes(), target.is_protected());
    let old_encoding = old.and_then(Encoding::of);
    let encoding = old_encoding.unwrap_or(Encoding::Utf8);
    let text = args.content.strip_prefix('\u{feff}').filter(|_| encoding.is_marked()).unwrap_or(&args.content);

    call.confirm(
        &place,
        |sealer| old.iter().for_each(|bytes| _ = sealer.bytes(bytes)),
        || {
            let new = store::encode(encoding, text, &shown)?;
            let size = count(new.len(), "byte", "bytes");
            let old_text = old_encoding.zip(old).and_then(|(encoding, bytes)| encoding.decode(bytes));
            let summary = match (old, &old_text) {
                (None, _) => format!("Create {shown} ({size})"),
                (Some(old), Some(_)) => format!("Overwrite {shown} ({} to {size})", old.len()),
                (Some(old), None) => format!("Overwrite the binary file {shown} ({} to {size})", old.len()),
            };
            let diff = diff::unified(&shown, old_text.as_deref(), Some(text), usize::MAX);
            Ok(Description {
                summary,
                diff,
                warning: call.foresee(&place, Intent::Write { old, new: &new })?,
                is_protected,
            })
        },
    )?;

    let bytes = store::encode(encoding, text, &shown)?;
    let output = Output::WriteFile(WriteFileOutput { bytes_written: bytes.len() as u64, created: old.is_none() });
    if let Target::Protected(draft) = &target {
        return Err(draft.hold(call, &mut place, bytes, output));
    }
    let lasting = call.record(&place, Intent::Write { old, new: &bytes })?;
    let made = [place.missing_dirs(), vec![place.path.clone()]].concat();
    let written = match &target {
        Target::Existing(existing) => existing.rewrite(&bytes),
        _ => store::create(&mut place, &bytes).map(|()| call.record_modes(&made, &bytes)),
    };
    match written {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(None),
        written => written.map_err(|error| call.failed("write", &place.path, error))?,
    }
    call.record_own_secret(&place, &bytes);
    let note = match encoding {
        Encoding::Utf8 => lasting.unwrap_or_default(),
        kept => format!("The file keeps its encoding, {}.", kept.label()),
    };
    Ok(Some(Done { output, note }))
}
