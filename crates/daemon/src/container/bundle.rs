//! This very program, made able to start in any image: a directory with the binary, its loader and its libraries.
//!
//! They are copies, so an upgrade cannot change the worker under a running daemon, and no container holds a file of
//! the host's system.

use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use palier_launcher::remove_tree;
use palier_workers::container::ARGUMENT;

use crate::task::spawn_blocking;

/// Where a container has it.
const INSIDE: &str = "/.palier";
const LOADER: &str = "ld.so";
/// This names the running binary even after an upgrade has replaced its file.
const BINARY: &str = "/proc/self/exe";

pub struct Bundle {
    dir: PathBuf,
    /// A static binary has none.
    has_loader: bool,
}

impl Bundle {
    pub async fn make(dir: PathBuf) -> io::Result<Self> {
        let made = spawn_blocking(|| Self::copy_into(dir)).await?;
        made.map_err(|error| io::Error::other(format!("the worker could not be made ready for it: {error}")))
    }

    fn copy_into(dir: PathBuf) -> io::Result<Self> {
        if dir.as_os_str().as_encoded_bytes().contains(&b':') {
            return Err(io::Error::other(format!("no engine can mount {dir:?}, since it has a colon")));
        }
        // With this variable, the loader lists what it would load, as `ldd` has it do, and runs nothing.
        let mut list = Command::new(BINARY);
        let listed =
            list.arg("--version").env_clear().env("LD_TRACE_LOADED_OBJECTS", "1").stdin(Stdio::null()).output()?;
        let listed = String::from_utf8_lossy(&listed.stdout);
        let files: Vec<_> = listed.lines().filter_map(library).chain([("palier", BINARY)]).collect();
        fs::create_dir_all(&dir)?;
        for (name, source) in &files {
            fs::copy(source, dir.join(name))?;
        }
        for path in files.iter().map(|(name, _)| dir.join(name)).chain([dir.clone()]) {
            fs::set_permissions(path, Permissions::from_mode(0o755))?;
        }
        Ok(Self { has_loader: files.iter().any(|(name, _)| *name == LOADER), dir })
    }

    /// The option that mounts it. `z` lets containers read it under SELinux.
    pub fn volume(&self) -> OsString {
        let mut option = OsString::from("--volume=");
        option.push(&self.dir);
        option.push(format!(":{INSIDE}:ro,z"));
        option
    }

    /// The program and the arguments that start a container init inside.
    pub fn command_line(&self) -> (String, Vec<String>) {
        let binary = format!("{INSIDE}/palier");
        match self.has_loader {
            true => {
                (format!("{INSIDE}/{LOADER}"), ["--library-path", INSIDE, &binary, ARGUMENT].map(str::to_owned).into())
            }
            false => (binary, vec![ARGUMENT.to_owned()]),
        }
    }

    pub fn remove(&self) {
        remove_tree(&self.dir);
    }
}

/// The name that a line of the loader's list needs in the bundle, and the file. The loader's own name is a path.
fn library(line: &str) -> Option<(&str, &str)> {
    let (line, _address) = line.trim().rsplit_once(" (")?;
    let (name, file) = line.split_once(" => ").unwrap_or((line, line));
    Path::new(file).is_absolute().then_some((if name.contains('/') { LOADER } else { name }, file))
}
