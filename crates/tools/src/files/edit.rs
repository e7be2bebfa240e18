//! `edit_file`.

use nix::errno::Errno;
use palier_api::v1::{EditFileArgs, EditFileOutput, tool_result::Output};

use super::{
    Call, Description, Halt, count, diff, error,
    record::Intent,
    replace::{Miss, replace},
    store,
};
use crate::{
    Done, Failure,
    limits::{MAX_DIFF_BYTES, MAX_FILE_BYTES},
    resolve::Last,
    text::Encoding,
};

pub fn edit_file(call: &Call, args: &EditFileArgs) -> Result<Done, Halt> {
    let place = call.reach_writable(&args.path, Last::Target)?;
    let shown = call.show(&place.path);
    let existing =
        store::claim(call, &place, "edit")?.ok_or_else(|| call.failed("edit", &place.path, Errno::ENOENT))?;
    // The seal comes before the search, so that a file which has changed is reported as such.
    call.checkpoint(
        &place,
        |sealer| _ = sealer.bytes(&existing.bytes),
        || {
            let (_, edit) = apply(&existing.bytes, args, &shown, usize::MAX)?;
            let summary = format!("Edit {shown} ({})", count(edit.replacements, "replacement", "replacements"));
            Ok(Description { diff: edit.diff, ..summary.into() })
        },
    )?;

    let (bytes, mut output) = apply(&existing.bytes, args, &shown, MAX_DIFF_BYTES)?;
    call.record(&place, Intent::Write { old: Some(&existing.bytes), new: &bytes })?;
    existing.rewrite(&bytes).map_err(|error| call.failed("edit", &place.path, error))?;
    let mut note = String::new();
    if output.diff.len() > MAX_DIFF_BYTES {
        output.diff.truncate(output.diff.floor_char_boundary(MAX_DIFF_BYTES));
        note = "The whole edit was made, but its diff is cut short.".into();
    }
    Ok(Done { output: Output::EditFile(output), note })
}

/// The file's new bytes, and the report on them.
fn apply(
    old: &[u8],
    args: &EditFileArgs,
    shown: &str,
    diff_bytes: usize,
) -> Result<(Vec<u8>, EditFileOutput), Failure> {
    let Some(encoding) = Encoding::of(old) else {
        return error(format!("{shown} is a binary file, which edit_file cannot change."));
    };
    let Some(old) = encoding.decode(old) else {
        return error(format!("{shown} is not valid {}, so an edit could damage it.", encoding.label()));
    };
    let (new, replacements) = replace(&old, args).map_err(|miss| Failure::Error(explain(&miss, shown)))?;
    let bytes = store::encode(encoding, &new, shown)?;
    Ok((bytes, EditFileOutput { replacements, diff: diff::unified(shown, Some(&old), Some(&new), diff_bytes) }))
}

fn explain(miss: &Miss, shown: &str) -> String {
    match miss {
        Miss::Absent => format!(
            "`old_string` was not found in {shown}, so nothing was changed. Read the file again and copy the text \
             exactly."
        ),
        Miss::Whitespace { line } => format!(
            "`old_string` was not found in {shown}, so nothing was changed. The text at line {line} differs from it \
             only in whitespace: read that line again, and copy its tabs and spaces exactly."
        ),
        Miss::Ambiguous { times, lines } => format!(
            "`old_string` occurs {times} times in {shown}, at lines {}{}, so nothing was changed. Add surrounding \
             text to single one out, or set `replace_all`.",
            lines.iter().map(usize::to_string).collect::<Vec<_>>().join(", "),
            if *times > lines.len() { " and more" } else { "" }
        ),
        Miss::TooLarge => format!("{shown} would be larger than {MAX_FILE_BYTES} bytes, so it was not changed."),
    }
}
