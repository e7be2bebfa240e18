//! `edit_file`.

use nix::errno::Errno;
use palier_types::v1::{EditFileArgs, EditFileOutput, tool_result::Output};

use super::{
    Call, Description, Halt, count, error,
    record::Intent,
    replace::{Miss, replace},
    store::{self, Target},
};
use palier_workspace::{
    Done, Failure, diff,
    limits::{MAX_DIFF_BYTES, MAX_FILE_BYTES},
    resolve::Last,
    text::Encoding,
};

pub fn edit_file(call: &Call, args: &EditFileArgs) -> Result<Done, Halt> {
    let mut place = call.reach_writable(&args.path, Last::Target)?;
    let shown = call.show(&place.path);
    let target = store::claim(call, &place, "edit")?;
    let old = target.bytes().ok_or_else(|| call.failed("edit", &place.path, Errno::ENOENT))?;
    // The seal comes before the search, so that a file which has changed is reported as such.
    call.confirm(
        &place,
        |sealer| _ = sealer.bytes(old),
        || {
            let (_, edit) = apply(old, args, &shown, usize::MAX)?;
            let summary = format!("Edit {shown} ({})", count(edit.replacements, "replacement", "replacements"));
            Ok(Description { diff: edit.diff, is_protected: target.is_protected(), ..summary.into() })
        },
    )?;

    let (bytes, mut output) = apply(old, args, &shown, MAX_DIFF_BYTES)?;
    let mut note = String::new();
    if output.diff.len() > MAX_DIFF_BYTES {
        output.diff.truncate(output.diff.floor_char_boundary(MAX_DIFF_BYTES));
        note = "The whole edit was made, but its diff is cut short.".into();
    }
    match &target {
        Target::Existing(existing) => {
            call.record(&place, Intent::Write { old: Some(old), new: &bytes })?;
            existing.rewrite(&bytes).map_err(|error| call.failed("edit", &place.path, error))?;
            call.record_own_secret(&place, &bytes);
            Ok(Done { output: Output::EditFile(output), note })
        }
        Target::Protected(draft) => Err(draft.hold(call, &mut place, bytes, Output::EditFile(output))),
        Target::New => unreachable!("a new file has no bytes"),
    }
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
