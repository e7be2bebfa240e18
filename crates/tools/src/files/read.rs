//! `read_file`.

use std::{
    io::{self, BufRead, BufReader, Read},
    time::Instant,
};

use palier_types::Content;
use palier_types::v1::{ReadFileArgs, ReadFileOutput, tool_result::Output};

use super::{Call, Halt, count, encoding, image, pdf, sentences};
use crate::{Seen, Version};
use palier_workspace::{
    Done,
    limits::{DEFAULT_LINES, MAX_MEDIA_BYTES, MAX_PAGE_BYTES, SCAN_TIME},
    resolve::Last,
    text::{self, Encoding},
};

pub fn read_file(call: &Call, args: &ReadFileArgs) -> Result<Done, Halt> {
    let named = encoding::named(args.encoding())?;
    let place = call.reach(&args.path, Last::Target)?;
    let (shown, failed) = (call.show(&place.path), |error| call.failed("read", &place.path, error));
    if let Some(Content::File { bytes, .. }) = call.held_at(&place)
        && let Some(encoding) = Encoding::of(&bytes, named)
    {
        call.confirm(&place, |_| {}, || Ok(format!("Read the held {shown}").into()))?;
        let Done { output, note } =
            page(&mut encoding.decode(&bytes).0.as_bytes(), args, encoding, &shown).map_err(failed)?;
        let note = format!("This version is held for the user's approval, and is not live. {note}");
        return Ok(Done { output, note: note.trim_end().to_owned() });
    }
    let opened = call.open_to_read(&place, "read")?;
    call.confirm(&place, |_| {}, || Ok(format!("Read {shown}").into()))?;

    // With `encoding`, the caller wants the bytes as text, whatever they look like.
    if named.is_none() && (pdf::is_pdf(&opened.head) || image::format_of(&opened.head).is_some()) {
        let bytes = opened.bytes(MAX_MEDIA_BYTES).map_err(failed)?;
        return Ok(match image::format_of(&bytes) {
            Some(format) => image::read(bytes, format, args.offset(), &shown)?,
            None => pdf::read(&bytes, args, page_bytes(args), &shown)?,
        });
    }
    let Some(encoding) = Encoding::of_file(&opened, named).map_err(failed)? else {
        let size = count(opened.stat.size, "byte", "bytes");
        let note = format!(
            "{shown} is a binary file of {size}, so its content is not shown. If it is UTF-16 with no byte order mark, \
             set `encoding`."
        );
        let output = ReadFileOutput { encoding: "binary".into(), ..Default::default() };
        return Ok(Done { output: Output::ReadFile(output), note });
    };
    let mut reader = BufReader::with_capacity(opened.head.len().max(64), encoding.reader(&opened).map_err(failed)?);
    let done = page(&mut reader, args, encoding, &shown).map_err(failed)?;
    if call.workspace.is_writable(&place.path) {
        _ = call.seen.set(Seen { path: place.path.clone(), version: Version::of(&opened), replaced: None });
    }
    Ok(done)
}

fn page_bytes(args: &ReadFileArgs) -> usize {
    args.max_output_bytes.map_or(MAX_PAGE_BYTES, |bytes| bytes as usize)
}

/// Reads one page of decoded text. A line is cut only when it alone is longer than a page.
fn page(reader: &mut impl BufRead, args: &ReadFileArgs, encoding: Encoding, shown: &str) -> io::Result<Done> {
    let (offset, limit, most) = (args.offset(), args.limit.unwrap_or(DEFAULT_LINES), page_bytes(args));
    let skipped = skip_lines(reader, offset)?;
    let (mut lines, mut bytes) = buffered_lines(reader, limit, most)?;
    let mut full = false;
    while lines < limit && !full {
        let start = bytes.len();
        if reader.take((most + 1 - start) as u64).read_until(b'\n', &mut bytes)? == 0 {
            break;
        }
        full = bytes.len() > most;
        if full && lines > 0 {
            bytes.truncate(start);
        } else {
            lines += 1;
        }
    }

    let mut notes = Vec::new();
    let cut = bytes.len() > most;
    let more = if cut {
        let ended = bytes.ends_with(b"\n") || skip_lines(reader, 1).is_ok();
        bytes.truncate(text::character_start(&bytes, most));
        notes.push(format!("Line {} was cut after {} bytes; grep can search the rest of it.", offset + 1, bytes.len()));
        ended && !reader.fill_buf()?.is_empty()
    } else {
        full || !reader.fill_buf()?.is_empty()
    };
    let next_offset = more.then(|| offset + lines);
    if let Some(next) = next_offset {
        notes.push(format!("These are lines {} to {next}. For more, call again with offset = {next}.", offset + 1));
    } else if lines == 0 && offset > 0 {
        notes.push(format!("Offset {offset} is past the end: the file has {}.", count(skipped, "line", "lines")));
    }
    let (is_lossy, content) = match String::from_utf8(bytes) {
        Ok(content) => (!encoding.is_utf8() && content.contains(char::REPLACEMENT_CHARACTER), content),
        Err(bad) => (true, String::from_utf8_lossy(bad.as_bytes()).into()),
    };
    let output = ReadFileOutput {
        content,
        truncated: more || cut,
        next_offset,
        encoding: encoding.label(),
        ..Default::default()
    };
    let notes = [encoding::note(shown, encoding, is_lossy)].into_iter().chain(notes.into_iter().map(Some));
    Ok(Done { output: Output::ReadFile(output), note: sentences(notes) })
}

/// Takes the whole lines that are in the buffer, as far as a page has room for them. For most files that is all.
fn buffered_lines(reader: &mut impl BufRead, limit: u64, most: usize) -> io::Result<(u64, Vec<u8>)> {
    let chunk = reader.fill_buf()?;
    let ends = memchr::memchr_iter(b'\n', &chunk[..chunk.len().min(most)]);
    let (lines, bytes) = (1..=limit).zip(ends).last().map_or((0, vec![]), |(lines, end)| (lines, chunk[..=end].into()));
    reader.consume(bytes.len());
    Ok((lines, bytes))
}

/// Skips up to `wanted` lines in constant memory, and says how many there were.
fn skip_lines(reader: &mut impl BufRead, wanted: u64) -> io::Result<u64> {
    let start = Instant::now();
    let (mut skipped, mut unfinished) = (0, false);
    while skipped < wanted {
        let chunk = reader.fill_buf()?;
        if chunk.is_empty() {
            return Ok(skipped + u64::from(unfinished));
        }
        // A hole in a sparse file costs nothing to make, and terabytes to read.
        if chunk.len() >= 4096 && chunk.iter().all(|byte| *byte == 0) {
            return Err(io::Error::other(format!("it turns into binary data after line {skipped}")));
        }
        if start.elapsed() > SCAN_TIME {
            return Err(io::Error::other(format!("there was time to reach only line {skipped}")));
        }
        unfinished = !chunk.ends_with(b"\n");
        let last = memchr::memchr_iter(b'\n', chunk).find(|_| {
            skipped += 1;
            skipped == wanted
        });
        let used = last.map_or(chunk.len(), |at| at + 1);
        reader.consume(used);
    }
    Ok(skipped)
}
