//! Opening a `yolo` session, beside what the engine takes by itself.

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::time::Instant;

use crate::Result;
use crate::large::fill;
use crate::podman::Podman;
use crate::race::{program, race};
use crate::rig::Rig;

pub fn open(rig: &Rig) -> Result {
    let (podman, workspace, engine) = (Podman::new(), rig.dir("yolo")?, rig.dir("engine")?.join("podman"));
    let image = podman.import_debian();
    fs::write(&engine, podman.script())?;
    fs::set_permissions(&engine, Permissions::from_mode(0o755))?;
    fs::write(rig.dirs.config_file(), format!("[containers.bench]\nimage = {image:?}\nengine = {engine:?}"))?;
    fill(&workspace, 12_000)?;
    let session = || {
        let start = Instant::now();
        let session = rig.open("safety = \"yolo\"\n[palier]\ncontainer = \"bench\"", &workspace)?;
        rig.run(&session, "true")?;
        rig.close(session).map(|()| start.elapsed())
    };
    let run = format!("{engine:?} run --rm --interactive --network=none {image}");
    let runners = vec![
        ("Palier", Box::new(session) as _),
        program("`podman run`", rig.bash(&format!("{run} true"), &workspace)),
        program(
            "the same, with `tar` copying the files in",
            rig.bash(&format!("tar c . | {run} tar xC /srv"), &workspace),
        ),
    ];
    race("open a `yolo` session with 12,000 files, run `true`, and close it", 7, 1, runners)
}
