//! Lists the text of the built-in profiles. A Vibe agent of the same name hides one, so it has to be written out.

use std::path::Path;
use std::{env, fs, io};

fn main() -> io::Result<()> {
    let dir = Path::new("../policy/builtin").canonicalize()?;
    println!("cargo::rerun-if-changed={}", dir.display());
    let mut files = fs::read_dir(dir)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    files.sort();
    let row =
        |file: &std::path::PathBuf| format!("({:?}, include_str!({file:?})),", file.file_stem().unwrap_or_default());
    let out = env::var_os("OUT_DIR").expect("cargo sets it");
    fs::write(Path::new(&out).join("built_in.rs"), format!("&[{}]", String::from_iter(files.iter().map(row))))
}
