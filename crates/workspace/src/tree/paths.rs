//! Maps whose keys are paths.

use std::{
    collections::BTreeMap,
    ffi::OsStr,
    ops::Bound::{Included, Unbounded},
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

/// The last name of a path, which is empty for `/`. A walk asks several times for each entry, so a plain path is not parsed.
pub fn file_name(path: &Path) -> &OsStr {
    match path.as_os_str().as_bytes().rsplit(|byte| *byte == b'/').next() {
        None | Some(b"" | b"." | b"..") => path.file_name().unwrap_or_default(),
        Some(name) => OsStr::from_bytes(name),
    }
}

/// The entries of a map at or beneath a path. Paths sort by component, so those are neighbours.
pub fn beneath<'m, T>(map: &'m BTreeMap<PathBuf, T>, top: &'m Path) -> impl Iterator<Item = (&'m PathBuf, &'m T)> {
    map.range::<Path, _>((Included(top), Unbounded)).take_while(move |(path, _)| path.starts_with(top))
}

/// The same, to change them.
pub fn beneath_mut<'m, T>(
    map: &'m mut BTreeMap<PathBuf, T>,
    top: &'m Path,
) -> impl Iterator<Item = (&'m PathBuf, &'m mut T)> {
    map.range_mut::<Path, _>((Included(top), Unbounded)).take_while(move |(path, _)| path.starts_with(top))
}

/// Takes the entries at or beneath a path out of a map.
pub fn take_beneath<T>(map: &mut BTreeMap<PathBuf, T>, top: &Path) -> Vec<(PathBuf, T)> {
    let paths: Vec<_> = beneath(map, top).map(|(path, _)| path.clone()).collect();
    paths.iter().filter_map(|path| map.remove_entry(path)).collect()
}
