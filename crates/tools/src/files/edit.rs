//! `edit_file`.

use palier_types::v1::{EditFileArgs, EditFileOutput, tool_result::Output};

use super::{
    Call, Description, Halt, count, encoding, error,
    near::{self, NearText},
    record::Intent,
    replace::{Miss, replace},
    sentences,
    store::{self, Target},
};
use palier_workspace::{
    Done, Failure, diff,
    limits::MAX_DIFF_BYTES,
    resolve::Last,
    text::{Encoding, SpliceError, Splicer},
};

pub fn edit_file(call: &Call, args: &EditFileArgs) -> Result<Done, Halt> {
    let named = encoding::named(args.encoding())?;
    let mut place = call.reach_writable(&args.path, Last::Target)?;
    let shown = call.show(&place.path);
    let target = store::claim(call, &place, "edit")?;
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
    match &target {
        Target::Existing(existing) => {
            call.record(&place, Intent::Write { old: Some(old), new: &bytes })?;
            existing.rewrite(&bytes).map_err(|error| call.failed("edit", &place.path, error))?;
            call.record_own_secret(&place, &bytes);
            Ok(done)
        }
        Target::Protected(draft) => Err(draft.hold(call, &mut place, bytes, done)),
        Target::New => unreachable!("a new file has no bytes"),
    }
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
        return error(format!("{shown} is a binary file, which edit_file cannot change."));
    };
    let (text, is_lossy) = encoding.decode(old);
    let note = encoding::note(shown, encoding, is_lossy);
    // Valid UTF-8 has one spelling, so there the new text is the new bytes.
    let mut splicer = (is_lossy || !encoding.is_utf8()).then(|| Splicer::new(encoding, old, &text));
    let each = |part, replacement: &str| splicer.as_mut().map_or(Ok(()), |splicer| splicer.replace(part, replacement));
    let (new, replacements) = replace(&text, args, each).map_err(|miss| match miss {
        Miss::Absent => Failure::Error(sentences([Some(absent(&text, &args.old_string, shown)), note.clone()])),
        Miss::Ambiguous { times, lines } => Failure::Error(format!(
            "`old_string` occurs {times} times in {shown}, at lines {}{}, so nothing was changed. Add surrounding \
             text to single one out, or set `replace_all`.",
            lines.iter().map(usize::to_string).collect::<Vec<_>>().join(", "),
            if times > lines.len() { " and more" } else { "" }
        )),
        Miss::TooLarge => store::too_large(shown),
        Miss::Unwritable(SpliceError::Lacks(character)) => encoding::lacks(shown, encoding, character),
        Miss::Unwritable(SpliceError::MaySplitCharacter) => Failure::Error(format!(
            "Nothing was changed: {shown} seems to be in {}, but if it is in shift_jis, gbk or big5, `old_string` \
             matches half of a character. Set `encoding` to the right one.",
            encoding.label()
        )),
        Miss::Unwritable(SpliceError::LosesBytes) => Failure::Error(format!(
            "Nothing was changed: U+FFFD stands for bytes of {shown} that are not valid {}, and this edit would lose \
             them. Edit the text before it and the text after it in separate calls.",
            encoding.label()
        )),
    })?;
    let bytes = match splicer.map(Splicer::finish) {
        None => encoding.encode(&new).map_err(|character| encoding::lacks(shown, encoding, character))?,
        Some(bytes) if encoding.decode(&bytes).0 == new => bytes,
        // A stray byte can join its new neighbours to make a character.
        Some(_) => {
            return error(format!(
                "Nothing was changed: in {}, this edit would change how the bytes beside it read. Include more of \
                 the text around it, or use write_file.",
                encoding.label()
            ));
        }
    };
    let output = EditFileOutput { replacements, diff: diff::unified(shown, Some(&text), Some(&new), diff_bytes) };
    Ok(Edit { bytes: store::check_size(bytes, shown)?, output, encoding, note })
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
