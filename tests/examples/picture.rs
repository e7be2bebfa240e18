//! Draws `docs/approval-screen.svg` from the real approval screen, and checks that the file is current.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::sync::Mutex;

use palier_api::v1::Status;
use regex::{Captures, Regex};
use serde_json::json;

use super::CHECKOUT;
use crate::harness::*;

const PICTURE: &str = "docs/approval-screen.svg";
const ROWS: u16 = 14;
const COLUMNS: u16 = 80;
/// The size of one character cell, in pixels.
const CELL_WIDTH: usize = 9;
const CELL_HEIGHT: usize = 20;
const BACKGROUND: &str = "#1e1e1e";
const FOREGROUND: &str = "#e0e0e0";
/// The eight colours of a terminal, by their index.
const PALETTE: [&str; 8] = ["#000000", "#f47067", "#57ab5a", "#e3b341", "#539bf5", "#b083f0", "#39c5cf", FOREGROUND];

#[derive(Clone, Copy, PartialEq)]
struct Style {
    colour: vt100::Color,
    bold: bool,
    dim: bool,
    inverse: bool,
}

/// The request is the one in `docs/getting-started.md`.
#[test]
fn the_picture_of_the_approval_screen_is_current() {
    let drawn = Mutex::new(String::new());
    as_user(|world| {
        world.write("notes.txt", "Ship on Friday.\n");
        world.write("build.log", "Compiled.\n");
        let terminal = world.terminal(&["approve"]);
        terminal.resize(ROWS, COLUMNS);
        terminal.sees("Waiting for requests");
        let session = world.open("deployer");
        let call = world.start(&session, "bash", json!({ "command": "rm *.log *.txt" }));
        // The last row of the screen is drawn last.
        terminal.sees("next request   q quit");

        let countdown = Regex::new(r"expires in \d+:\d+").unwrap();
        let without_what_varies = |text: &str| {
            let text = countdown.replace(text, |found: &Captures<'_>| " ".repeat(found[0].len()));
            let text = text.replace(world.workspace.to_str().unwrap(), "/home/user/demo");
            text.replace(&session.info.id, "s3f9c1a7e52b0d846")
        };
        *drawn.lock().unwrap() = svg(&terminal.screen(), without_what_varies);

        terminal.types("y");
        call.finish().expect(Status::Ok);
        assert!(!world.exists("notes.txt"));
    });

    let (path, drawn) = (Path::new(CHECKOUT).join(PICTURE), drawn.into_inner().unwrap());
    if std::env::var_os("PALIER_TEST_REDRAW").is_some() {
        fs::write(&path, &drawn).unwrap();
    }
    assert!(
        fs::read_to_string(path).unwrap() == drawn,
        "{PICTURE} is out of date. Run this test with PALIER_TEST_REDRAW=1 to replace it with:\n{drawn}"
    );
}

/// The screen as an SVG image, with its text passed through `rewrite`.
fn svg(screen: &vt100::Screen, rewrite: impl Fn(&str) -> String) -> String {
    // There is a margin of one cell at each side, and of half a cell above and below.
    let (width, height) = (usize::from(COLUMNS + 2) * CELL_WIDTH, usize::from(ROWS + 1) * CELL_HEIGHT);
    let mut svg = format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' viewBox='0 0 {width} {height}' \
         font-family='DejaVu Sans Mono, Menlo, Consolas, monospace' font-size='15'>\n\
         <rect width='{width}' height='{height}' rx='6' fill='{BACKGROUND}'/>\n"
    );
    for row in 0..ROWS {
        let (mut x, top) = (CELL_WIDTH, usize::from(row) * CELL_HEIGHT + CELL_HEIGHT / 2);
        for (style, text) in spans(screen, row) {
            let text = rewrite(&text);
            draw(&mut svg, x, top, style, &text);
            x += width_of(&text);
        }
    }
    svg + "</svg>\n"
}

/// One row, cut where the style changes.
fn spans(screen: &vt100::Screen, row: u16) -> Vec<(Style, String)> {
    let mut spans = Vec::<(Style, String)>::new();
    for cell in (0..COLUMNS).map(|column| screen.cell(row, column).unwrap()) {
        let style = Style { colour: cell.fgcolor(), bold: cell.bold(), dim: cell.dim(), inverse: cell.inverse() };
        let character = if cell.has_contents() { cell.contents() } else { " " };
        match spans.last_mut() {
            Some((last, text)) if *last == style => text.push_str(character),
            _ => spans.push((style, character.to_owned())),
        }
    }
    spans
}

fn draw(svg: &mut String, x: usize, top: usize, style: Style, text: &str) {
    let mut fill = match style.colour {
        vt100::Color::Idx(index) => PALETTE[usize::from(index) % PALETTE.len()],
        _ => FOREGROUND,
    };
    if style.inverse {
        let width = width_of(text);
        writeln!(svg, "<rect x='{x}' y='{top}' width='{width}' height='{CELL_HEIGHT}' fill='{fill}'/>").unwrap();
        fill = BACKGROUND;
    }
    let text = text.trim_end();
    if text.is_empty() {
        return;
    }
    let weight = if style.bold { " font-weight='bold'" } else { "" };
    let opacity = if style.dim { " opacity='0.6'" } else { "" };
    let (baseline, length) = (top + CELL_HEIGHT * 3 / 4, width_of(text));
    let text = text.replace('&', "&amp;").replace('<', "&lt;");
    // `textLength` keeps the columns aligned in whichever font the reader has.
    let place = format!("x='{x}' y='{baseline}' textLength='{length}' xml:space='preserve'");
    writeln!(svg, "<text {place} fill='{fill}'{weight}{opacity}>{text}</text>").unwrap();
}

fn width_of(text: &str) -> usize {
    text.chars().count() * CELL_WIDTH
}
