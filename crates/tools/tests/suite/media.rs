//! `read_file` on images and PDFs.

#[path = "../../../../tests/fixtures/media.rs"]
mod samples;

use std::io::Cursor;

use image::{ImageFormat, Rgb, RgbImage};
use palier_workspace::limits::{MAX_IMAGE_BYTES, MAX_IMAGE_SIDE};
use samples::{pdf, png};

use crate::fixture::*;

#[test]
fn an_image_that_fits_comes_as_it_is_whatever_its_name() {
    let f = Fixture::new();
    for format in [ImageFormat::Png, ImageFormat::Jpeg, ImageFormat::Gif, ImageFormat::WebP] {
        let mut bytes = Vec::new();
        RgbImage::new(30, 20).write_to(&mut Cursor::new(&mut bytes), format).unwrap();
        f.put("shot.txt", &bytes);
        let (page, note) = f.page("shot.txt", 0, None);
        let image = page.image.unwrap();
        assert_eq!((&*image.media_type, image.data, image.width, image.height), (format.to_mime_type(), bytes, 30, 20));
        assert!(note.contains("30x20"), "{note}");
    }
}

#[test]
fn an_image_that_is_too_wide_or_too_heavy_is_made_to_fit() {
    let f = Fixture::new();
    f.put("wide.png", png(2 * MAX_IMAGE_SIDE, 40));
    let wide = f.page("wide.png", 0, None).0.image.unwrap();
    let picture = image::load_from_memory(&wide.data).unwrap().into_rgb8();
    assert_eq!((picture.dimensions(), wide.width, wide.height), ((MAX_IMAGE_SIDE, 20), MAX_IMAGE_SIDE, 20));
    assert!(picture[(0, 0)][0] > 250 && picture[(MAX_IMAGE_SIDE - 1, 0)][2] > 250);

    let mut noise = blake3::Hasher::new().finalize_xof();
    let mut picture = RgbImage::from_pixel(900, 800, Rgb([0; 3]));
    noise.fill(&mut picture);
    picture.save_with_format(f.at("heavy.png"), ImageFormat::Png).unwrap();
    assert!(f.bytes("heavy.png").len() > MAX_IMAGE_BYTES);
    let heavy = f.page("heavy.png", 0, None).0.image.unwrap();
    assert!(heavy.data.len() <= MAX_IMAGE_BYTES && heavy.media_type == "image/jpeg" && heavy.width == 900);
}

#[test]
fn a_very_tall_image_comes_in_parts_at_full_size() {
    let f = Fixture::new();
    f.put("page.png", png(10, 2 * MAX_IMAGE_SIDE + 5));
    let parts = [0, 1, 2].map(|part| f.page("page.png", part, None).0);
    let seen = parts.map(|part| (part.image.map(|image| (image.width, image.height)).unwrap(), part.next_offset));
    assert_eq!(seen, [((10, MAX_IMAGE_SIDE), Some(1)), ((10, MAX_IMAGE_SIDE), Some(2)), ((10, 5), None)]);
}

#[test]
fn a_damaged_or_huge_image_is_an_error_and_a_secret_one_stays_hidden() {
    let f = Fixture::new();
    f.put("cut.png", &png(300, 300)[..200]);
    assert_error(f.run(read("cut.png")), "Cannot decode the image");
    // A GIF of 65,535 by 65,535 pixels takes a few bytes.
    f.put("huge.gif", b"GIF89a\xff\xff\xff\xff\x80\0\0\0\0\0\xff\xff\xff,\0\0\0\0\x01\0\x01\0\0\x02\x02D\x01\0;");
    assert_error(f.run(read("huge.gif")), "the limit is");
    f.put(".env", png(3, 3));
    assert_denied(f.run(read(".env")), "secret");
    f.put("notes.txt", "GIF89a is the later of the two formats.\n");
    assert_eq!(f.content("notes.txt"), "GIF89a is the later of the two formats.\n");
}

#[test]
fn a_pdf_comes_as_text_by_page() {
    let f = Fixture::new();
    f.put("paper.pdf", pdf(&["First words", "", "Last words"]));
    let (whole, _) = f.page("paper.pdf", 0, None);
    let blank = "[page 2 of 3]\n[no text: the page is blank or a picture]\n";
    assert_eq!(whole.content, format!("[page 1 of 3]\nFirst words\n{blank}[page 3 of 3]\nLast words\n"));
    assert_eq!((whole.pages, whole.truncated, &*whole.encoding), (Some(3), false, "pdf"));
    let (second, note) = f.page("paper.pdf", 1, Some(1));
    assert_eq!((&*second.content, second.next_offset), (blank, Some(2)));
    assert!(note.contains("offset = 2") && f.page("paper.pdf", 3, None).1.contains("past the end"), "{note}");

    f.put("broken.pdf", "%PDF-1.4\nno more");
    assert_error(f.run(read("broken.pdf")), "Cannot read the PDF");
    // The second page names a font that it lacks.
    let text = String::from_utf8(pdf(&["one", "two"]))
        .unwrap()
        .replace("/F 12 Tf 50 700 Td (two)", "/G 12 Tf 50 700 Td (two)");
    f.put("odd.pdf", text);
    assert_eq!(f.content("odd.pdf"), "[page 1 of 2]\none\n[page 2 of 2]\n[the rest of this page cannot be decoded]\n");
}
