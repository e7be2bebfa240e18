//! `edit_file`.

use palier_types::v1::{EditFileArgs, EditFileOutput, ErrorCode, tool_result::Output};

use super::{
    Call, Description, Halt, count,
    encoding::{self, Encoder},
    error,
    near::{self, NearText},
    replace::{Miss, replace},
    sentences,
    store::{self, Target},
};
use palier_workspace::{
    Done, Failure, diff,
    limits::{MAX_DIFF_BYTES, MAX_FILE_BYTES},
    resolve::Last,
    text::Encoding,
};

pub fn edit_file(call: &Call, args: &EditFileArgs) -> Result<Done, Halt> {
    let named = encoding::named(args.encoding())?;
    let mut place = call.reach_writable(&args.path, Last::Target)?;
    let shown = call.show(&place.path);
    let target = store::claim(call, &place, "edit", MAX_FILE_BYTES)?;
    let old = target.bytes().ok_or_else(|| call.missing("edit", &place))?;
    // The seal comes before the search, so that a file which has changed is reported as such.
    call.confirm(
        &place,
        |sealer| _ = sealer.bytes(old),
        || {
            let Edit { bytes, output, encoding, .. } = apply(old, named, args, &shown, usize::MAX)?;
            let how = if encoding.is_utf8() { String::new() } else { format!(", in {}", encoding.label()) };
            let summary = format!("Edit {shown} ({}{how})", count(output.replacements, "replacement", "replacements"));
            let diff = target.diff_to_approve(&shown, &bytes, || output.diff);
            Ok(Description { diff, is_protected: target.is_protected(), ..summary.into() })
        },
    )?;

    let Edit { bytes, mut output, note, .. } = apply(old, named, args, &shown, MAX_DIFF_BYTES)?;
    let cut =
        (output.diff.len() > MAX_DIFF_BYTES).then(|| "The whole edit was made, but its diff is cut short.".into());
    output.diff.truncate(output.diff.floor_char_boundary(MAX_DIFF_BYTES));
    let done = Done { output: Output::EditFile(output), note: sentences([note, cut]) };
    if let Target::Protected(draft) = &target {
        return Err(draft.hold(call, &mut place, bytes, done));
    }
    target.put(call, &mut place, "edit", &bytes)?;
    Ok(done)
}

/// A file's new bytes, and the report on them.
struct Edit {
    bytes: Vec<u8>,
    output: EditFileOutput,
    encoding: Encoding,
    note: Option<String>,
}

fn apply(
    old: &[u8],
    named: Option<Encoding>,
    args: &EditFileArgs,
    shown: &str,
    diff_bytes: usize,
) -> Result<Edit, Failure> {
    let Some(encoding) = Encoding::of(old, named) else {
        return error(ErrorCode::BadContent, format!("{shown} is a binary file, which edit_file cannot change."));
    };
    let (text, is_lossy) = encoding.decode(old);
    let note = encoding::note(shown, encoding, is_lossy);
    let mut encoder = Encoder::new(encoding, old, &text, is_lossy, shown);
    let each = |part, replacement: &str| encoder.replace(part, replacement);
    let (new, replacements) = replace(&text, args, each).map_err(|miss| match miss {
        Miss::Absent => {
            Failure::Error(ErrorCode::NoMatch, sentences([Some(absent(&text, &args.old_string, shown)), note.clone()]))
        }
        Miss::Ambiguous { times, lines } => Failure::Error(
            ErrorCode::AmbiguousMatch,
            format!(
                "`old_string` occurs {times} times in {shown}, at lines {}{}, so nothing was changed. Add surrounding \
             text to single one out, or set `replace_all`.",
                lines.iter().map(usize::to_string).collect::<Vec<_>>().join(", "),
                if times > lines.len() { " and more" } else { "" }
            ),
        ),
        Miss::TooLarge => store::too_large(shown),
        Miss::Unwritable(failure) => failure,
    })?;
    let bytes = encoder.finish(&new)?;
    let output = EditFileOutput { replacements, diff: diff::unified(shown, Some(&text), Some(&new), diff_bytes) };
    Ok(Edit { bytes, output, encoding, note })
}

fn absent(text: &str, search: &str, shown: &str) -> String {
    let advice = match near::in_text(text, search) {
        Some(NearText { line, difference, quote }) => format!(
            "The text at line {line} differs from it only in {difference}. The file has {quote}: copy that exactly."
        ),
        None => "Read the file again and copy the text exactly.".to_owned(),
    };
    format!("`old_string` was not found in {shown}, so nothing was changed. {advice}")
}
