//! The user's unit files, fitted to this copy of the program.

use std::fs;
use std::io::{ErrorKind, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use palier_policy::Dirs;

pub const SERVICE: &str = "palier.service";
pub const SOCKET: &str = "palier.socket";
pub const NAMES: [&str; 2] = [SERVICE, SOCKET];

const SERVICE_TEXT: &str = include_str!("../../../../deploy/systemd/user/palier.service");
const SOCKET_TEXT: &str = include_str!("../../../../deploy/systemd/user/palier.socket");
const PACKAGED_START: &str = "ExecStart=/usr/bin/palier serve";
const MARK: &str = "# Written by `palier service install`, which replaces it. To change it: systemctl --user edit";

/// The directory of the user's own units.
pub struct Units(PathBuf);

impl Units {
    /// Refuses if a unit of either name there was not written by Palier.
    pub fn open(dirs: &Dirs) -> Result<Self> {
        let dir = dirs.config.with_file_name("systemd/user");
        for path in NAMES.map(|name| dir.join(name)) {
            // systemctl makes links: to a packaged unit, which is fine, or to /dev/null, which it then reports.
            if path.symlink_metadata().is_ok_and(|found| !found.is_symlink()) {
                let text = fs::read(&path).with_context(|| format!("cannot read {}", path.display()))?;
                if !String::from_utf8_lossy(&text).contains(MARK) {
                    bail!("{} was not written by Palier, and was left as it is: move it away first", path.display());
                }
            }
        }
        Ok(Self(dir))
    }

    /// Whether any unit is there.
    pub fn exist(&self) -> bool {
        NAMES.iter().any(|name| self.0.join(name).symlink_metadata().is_ok())
    }

    /// Installs units that run `program` with `dirs`, and returns their paths.
    pub fn install(&self, program: &Path, dirs: &Dirs) -> Result<[PathBuf; 2]> {
        let texts = [service(program, dirs), SOCKET_TEXT.to_owned()];
        // Prefer the units that were packaged with the program to copies, since they are upgraded with it.
        let prefix = program.ancestors().nth(2).unwrap_or(program);
        let packaged = NAMES.map(|name| prefix.join("lib/systemd/user").join(name));
        if packaged.iter().zip(&texts).all(|(path, text)| fs::read_to_string(path).is_ok_and(|found| found == *text)) {
            self.remove()?;
            return Ok(packaged);
        }
        for (name, text) in NAMES.iter().zip(texts) {
            let failed = || format!("cannot write {}", self.0.join(name).display());
            self.write(name, &format!("{MARK} {name}\n{text}")).with_context(failed)?;
        }
        Ok(NAMES.map(|name| self.0.join(name)))
    }

    fn write(&self, name: &str, text: &str) -> std::io::Result<()> {
        fs::create_dir_all(&self.0)?;
        let readable = std::os::unix::fs::PermissionsExt::from_mode(0o644);
        let mut file = tempfile::Builder::new().permissions(readable).tempfile_in(&self.0)?;
        file.write_all(text.as_bytes())?;
        file.persist(self.0.join(name))?;
        Ok(())
    }

    /// Removes the units. The user's drop-ins stay.
    pub fn remove(&self) -> Result<()> {
        NAMES.map(|name| self.0.join(name)).iter().try_for_each(|path| match fs::remove_file(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(()),
            removed => removed.with_context(|| format!("cannot remove {}", path.display())),
        })
    }
}

fn service(program: &Path, dirs: &Dirs) -> String {
    // systemd expands `%` and `$` after it has undone escapes.
    let word = |path: &Path| hex_escape(path.as_os_str().as_bytes()).replace("\\x25", "%%");
    let mut lines = match word(program) {
        plain if Path::new(&plain) == program => format!("ExecStart={plain} serve"),
        // systemd refuses some characters in a program's path, but accepts them in an argument.
        escaped => format!("ExecStart=/bin/sh -c 'exec \"$$0\" serve' \"{}\"", escaped.replace("\\x24", "$$")),
    };
    // The manager does not have what a shell's start-up files export, and the daemon must use the shell's directories.
    for (name, dir, usual) in
        [("XDG_CONFIG_HOME", &dirs.config, ".config"), ("XDG_STATE_HOME", &dirs.state, ".local/state")]
    {
        if let Some(base) = dir.parent().filter(|base| *base != dirs.home.join(usual)) {
            lines += &format!("\nEnvironment=\"{name}={}\"", word(base));
        }
    }
    SERVICE_TEXT.replace(PACKAGED_START, &lines)
}

/// Writes every byte that could be syntax as `\xNN`, which systemd and AppArmor both read.
pub fn hex_escape(bytes: &[u8]) -> String {
    let spell = |&byte: &u8| match byte.is_ascii_alphanumeric() || b"/._-".contains(&byte) {
        true => char::from(byte).to_string(),
        false => format!("\\x{byte:02x}"),
    };
    bytes.iter().map(spell).collect()
}
