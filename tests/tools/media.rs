//! Images, PDFs and `glob`.

use base64::prelude::{BASE64_STANDARD, Engine};

use super::*;
use crate::fixtures::media::{pdf, png};

#[test]
fn images_and_pdfs_are_decoded_by_a_confined_worker() {
    on_each_executor(|_, session| {
        for (name, bytes) in
            [("shot.png", png(40, 30)), ("paper.pdf", pdf(&["one", "two"])), ("bad.pdf", b"%PDF-".into())]
        {
            let arguments =
                json!({ "command": format!("cat > {name}; sleep 0.02"), "stdin_bytes": BASE64_STANDARD.encode(bytes) });
            session.call("bash", arguments).expect(Status::Ok);
        }
        let read = |path| session.call("read_file", json!({ "path": path }));
        let image = json!({ "media_type": "image/png", "data": BASE64_STANDARD.encode(png(40, 30)), "width": 40, "height": 30 });
        assert_eq!(read("shot.png").output["image"], image);
        read("bad.pdf").stopped_by("bad_content");
        assert_eq!(read("paper.pdf").text("content"), "[page 1 of 2]\none\n[page 2 of 2]\ntwo\n");
        let found = session.call("glob", json!({ "pattern": "*.p*" }));
        assert_eq!(found.output["paths"], json!(["bad.pdf", "paper.pdf", "shot.png"]));
    });
}

#[test]
fn a_pdf_that_never_ends_costs_one_call() {
    as_user(|world| {
        // Its page draws itself. The file's table of objects is then wrong, so the numbers keep their places.
        let text = String::from_utf8(pdf(&["a page that draws itself, and so on"])).unwrap();
        let pad = |new: &str, old: &str| format!("{new:<0$}", old.len());
        let (font, drawing) =
            ("/Font << /F 3 0 R >>", "BT /F 12 Tf 50 700 Td (a page that draws itself, and so on) Tj ET");
        world.write(
            "loop.pdf",
            text.replace(font, &pad("/XObject<</X 5 0 R>>", font)).replace(drawing, &pad("/X Do", drawing)),
        );
        world.write("notes.txt", "fine\n");
        let session = world.open("safety = 'safe'");
        session.call("read_file", json!({ "path": "loop.pdf" })).stopped_by("unavailable");
        assert_eq!(session.call("read_file", json!({ "path": "notes.txt" })).text("content"), "fine\n");
    });
}
