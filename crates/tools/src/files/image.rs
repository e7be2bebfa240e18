//! `read_file` on an image.
//!
//! Every image is decoded, since a model's API refuses the whole conversation over one that is damaged or too large.

use std::io::Cursor;

use image::{DynamicImage, ImageDecoder, ImageFormat, ImageReader, ImageResult, Limits, metadata::Orientation};
use palier_types::v1::{ErrorCode, Image, ReadFileOutput, tool_result::Output};
use palier_workspace::{
    Done, Failure,
    limits::{MAX_IMAGE_BYTES, MAX_IMAGE_SIDE, MAX_PIXELS},
};

use super::error;

/// The format of a file that starts with these bytes, if it is one that models take.
pub fn format_of(head: &[u8]) -> Option<ImageFormat> {
    // A text can start with "GIF89a" too, but has no NUL.
    image::guess_format(head).ok().filter(|format| format.reading_enabled() && head.contains(&0))
}

/// `part` counts only for a picture that is much taller than wide, such as that of a whole web page.
pub fn read(bytes: Vec<u8>, format: ImageFormat, part: u64, shown: &str) -> Result<Done, Failure> {
    let damaged = |cause| Failure::Error(ErrorCode::BadContent, format!("Cannot decode the image {shown}: {cause}."));
    let mut reader = ImageReader::with_format(Cursor::new(&bytes), format);
    reader.limits(Limits::no_limits());
    let mut decoder = reader.into_decoder().map_err(damaged)?;
    let (width, height) = decoder.dimensions();
    if u64::from(width) * u64::from(height) > MAX_PIXELS {
        let message = format!("{shown} has {width}x{height} pixels, and the limit is {MAX_PIXELS} in all.");
        return error(ErrorCode::TooLarge, message);
    }
    let orientation = decoder.orientation().unwrap_or(Orientation::NoTransforms);
    let mut picture = DynamicImage::from_decoder(decoder).map_err(damaged)?;

    let mut note = format!("{shown} is an image of {width}x{height} pixels.");
    let mut next_offset = None;
    let fits = width.max(height) <= MAX_IMAGE_SIDE && bytes.len() <= MAX_IMAGE_BYTES;
    let image = if fits && orientation == Orientation::NoTransforms {
        Image { media_type: format.to_mime_type().to_owned(), data: bytes, width, height }
    } else {
        picture.apply_orientation(orientation);
        // Scaled down whole, its text could not be read.
        let (rows, rows_in_part) = (picture.height(), picture.width().max(MAX_IMAGE_SIDE));
        if rows > 2 * rows_in_part {
            let part = part.min(((rows - 1) / rows_in_part).into()) as u32;
            let (top, bottom) = (part * rows_in_part, rows.min((part + 1) * rows_in_part));
            picture = picture.crop_imm(0, top, picture.width(), bottom - top);
            next_offset = (bottom < rows).then_some(u64::from(part) + 1);
            note += &format!(" These are rows {} to {bottom}.", top + 1);
            note.extend(next_offset.map(|next| format!(" For more, call again with offset = {next}.")));
        }
        let image = shrink(&picture, format).map_err(damaged)?;
        note += &format!(" It is shown at {}x{}.", image.width, image.height);
        image
    };
    let (truncated, image) = (next_offset.is_some(), Some(image));
    let output = ReadFileOutput { encoding: "binary".into(), image, truncated, next_offset, ..Default::default() };
    Ok(Done { output: Output::ReadFile(output), note })
}

/// Encodes a picture within the limits: without loss if its file was, and that fits, so that text stays sharp.
fn shrink(picture: &DynamicImage, original: ImageFormat) -> ImageResult<Image> {
    let mut side = picture.width().max(picture.height()).min(MAX_IMAGE_SIDE);
    let mut format = if original == ImageFormat::Jpeg { original } else { ImageFormat::Png };
    loop {
        let small = picture.thumbnail(side, side);
        let small = if format == ImageFormat::Jpeg { small.into_rgb8().into() } else { small };
        let mut data = Vec::new();
        small.write_to(Cursor::new(&mut data), format)?;
        match format {
            _ if data.len() <= MAX_IMAGE_BYTES => {
                let media_type = format.to_mime_type().to_owned();
                return Ok(Image { media_type, data, width: small.width(), height: small.height() });
            }
            ImageFormat::Jpeg => side = side * 3 / 4,
            _ => format = ImageFormat::Jpeg,
        }
    }
}
