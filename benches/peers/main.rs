//! Palier beside its peers and beside no sandbox at all, with the audit log and undo on. Run it with `make bench`.
//!
//! Arguments choose parts by name, as in `make bench PARTS="read edit"`. With `PROFILE=1`, each row also says how
//! long each thread ran for one call.

mod bare_server;
mod baseline;
mod files;
mod floor;
mod landlock;
mod large;
mod memory;
#[path = "../../tests/fixtures/podman.rs"]
mod podman;
mod race;
mod rig;
mod scale;
mod shell;
mod threads;
mod wrap;
mod yolo;

use rig::Rig;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;
type Part = fn(&Rig) -> Result;

const PARTS: [(&str, Part); 19] = [
    ("read", files::read),
    ("mcp", files::read_through_mcp),
    ("edit", files::edit),
    ("open", files::open_and_read),
    ("grep", files::grep),
    ("bash", shell::spawn),
    ("checkpoint", shell::checkpoint),
    ("build", shell::build),
    ("install", shell::install),
    ("landlock-bash", landlock::spawn),
    ("landlock-build", landlock::build),
    ("landlock-read", landlock::read),
    ("wrap", wrap::measure),
    ("memory", memory::measure),
    ("yolo", yolo::open),
    ("large", large::measure),
    ("scale", scale::measure),
    ("day-floor", floor::day),
    ("baseline", baseline::compare),
];

fn main() -> Result {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    if let Some(unknown) = chosen.iter().find(|name| PARTS.iter().all(|(known, _)| known != name)) {
        return Err(format!("{unknown} is none of {:?}", PARTS.map(|(name, _)| name)).into());
    }
    race::print_heading();
    for (_, part) in PARTS.into_iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|it| it == name)) {
        part(&Rig::new()?)?;
    }
    Ok(())
}
