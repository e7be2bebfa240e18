//! Getting user namespaces from AppArmor, which withholds them on Ubuntu 24.04 and later.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{env, fs, io};

use super::units::hex_escape;
use crate::out;

/// The shell command that grants this program user namespaces, if AppArmor withholds them from it.
pub fn remedy() -> Option<String> {
    let read = |path| fs::read_to_string(path).unwrap_or_default();
    let restricted = read("/proc/sys/kernel/apparmor_restrict_unprivileged_userns").trim() == "1";
    let has_profile = read("/proc/self/attr/apparmor/current").starts_with("palier");
    let withheld = restricted && !has_profile && fs::metadata("/proc/self").is_ok_and(|own| own.uid() != 0);
    Some(command(&env::current_exe().ok().filter(|_| withheld)?))
}

/// Prints what [`remedy`] gave.
pub fn advise(command: &str) -> io::Result<()> {
    out::line(format_args!(
        "\nAppArmor withholds user namespaces here. This grants them to Palier alone:\n\n  {command}"
    ))
}

/// Escaped, the path has no quote, space or wildcard, so neither a shell nor AppArmor finds syntax in it.
fn command(program: &Path) -> String {
    let bytes = program.as_os_str().as_bytes();
    // Each copy of the program has a profile of its own, so that one user's does not replace another's.
    let place = bytes.iter().take(200).map(|&byte| if byte.is_ascii_alphanumeric() { byte.into() } else { '-' });
    let name: String = "palier".chars().chain(place).collect();
    let profile = format!("profile {name} \"{}\" flags=(unconfined) {{ userns, }}", hex_escape(bytes));
    let file = format!("/etc/apparmor.d/{name}");
    format!("printf '%s\\n' 'abi <abi/4.0>,' '{profile}' | sudo tee {file} && sudo apparmor_parser -r {file}")
}
