//! The commands' home: a directory of Palier's, with links to what they may reach of the user's own.
//!
//! It is not mounted at the real home's path. The workspace and the grants would then be mounted inside a directory
//! that all sessions of a workspace can write, where one could rename another's mount away from under its masks.
//!
//! An agent may have left anything here, so whoever changes it must be confined to it.

use std::fs;
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use palier_types::path_bytes;
use serde::{Deserialize, Serialize};

use crate::survey::Survey;
use crate::{Plan, caches};

/// Where user-level installs put their programs, in the order in which they go on `PATH`.
pub(crate) const PROGRAMS: [&str; 3] = ["go/bin", ".cargo/bin", ".local/bin"];

/// The other directories that tools must be able to write, whatever the user has at the same place.
const WRITABLE: [&str; 6] =
    [".cache", ".config/git", ".local/lib", ".local/share/jupyter/kernels", UV_PYTHONS, ".local/state"];

/// uv passes over a link here, so each of the user's Pythons gets a directory of links.
pub(crate) const UV_PYTHONS: &str = ".local/share/uv/python";

/// The user's libraries are not linked in, or an install would be led into one that is read-only.
const LIBRARIES: [&str; 4] = [".local/include", ".local/lib", ".local/lib64", ".local/libexec"];

/// Palier 0.1 laid this directory out as a prefix, and always wrote this file.
const OLD_LAYOUT: &str = "cargo/config.toml";

/// What has moved since, in order. All else that was in the prefix goes to `.local`.
const MOVED: [(&str, &str); 7] = [
    ("cache/npm", ".npm"),
    ("share/conda", ".conda"),
    ("share/gradle", ".gradle"),
    ("share/maven", ".m2"),
    ("cache", ".cache"),
    ("config", ".config"),
    ("cargo", ".cargo"),
];

/// A place in the commands' home that leads to the same place in the user's.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Link {
    /// The path, relative to either home.
    #[serde(with = "path_bytes")]
    pub name: PathBuf,
    /// Whether a person asked for it, so that what commands have put there must make way.
    is_granted: bool,
}

/// Notes the links for the grants and the toolchains. It comes after all that exposes a path.
pub(crate) fn plan_links(survey: &mut Survey<'_>) {
    let granted = survey.plan.links_to(survey.input.granted);
    for Link { name, .. } in granted.iter().filter(|link| !link.name.as_os_str().is_empty()) {
        let real = survey.plan.real_home.join(name);
        if (holds_writable(name) || is_in_cache(name)) && survey.input.writable.contains(&real) {
            survey.plan.warnings.push(format!(
                "commands keep files of their own in ~/{}, so to add to yours they must spell it {real:?}",
                name.display()
            ));
        }
    }
    let is_wanted = |link: &Link| {
        !LIBRARIES.iter().any(|dir| link.name.starts_with(dir))
            && survey.plan.seeds.iter().all(|seed| seed.name != link.name)
    };
    let toolchains = survey.plan.links_to(survey.exposed()).into_iter().filter(is_wanted);
    let links = granted.into_iter().chain(toolchains.map(|link| Link { is_granted: false, ..link })).collect();
    survey.plan.links = links;
}

impl Plan {
    /// The links by which `~` leads to those of the `granted` paths that lie in the user's home.
    pub fn links_to<'p>(&self, granted: impl IntoIterator<Item = &'p PathBuf>) -> Vec<Link> {
        let name =
            |path: &'p PathBuf| path.strip_prefix(&self.real_home).or(path.strip_prefix(&self.spelled_home)).ok();
        let is_plain = |name: &&Path| name.iter().all(|part| part != "..");
        let names = granted.into_iter().filter_map(name).filter(is_plain);
        let mut links = Vec::from_iter(names.map(|name| Link { name: name.into(), is_granted: true }));
        links.sort();
        links.dedup();
        links
    }
}

/// Makes the usual directories, after bringing an older layout up to date.
pub(crate) fn lay_out(home: &Path) -> io::Result<()> {
    let is_old = home.join(OLD_LAYOUT).exists() && !home.join(".local").exists();
    let moved = if is_old { move_prefix(home) } else { Ok(()) };
    let made = Vec::from_iter(PROGRAMS.iter().chain(&WRITABLE).map(|dir| fs::create_dir_all(home.join(dir))));
    made.into_iter().chain([moved]).collect()
}

/// Each old place becomes a link, since installed programs have recorded it.
fn move_prefix(home: &Path) -> io::Result<()> {
    let is_plain = |name: &PathBuf| name != "go" && !MOVED.iter().any(|(old, _)| name == *old);
    let rest = fs::read_dir(home)?.flatten().map(|entry| PathBuf::from(entry.file_name())).filter(is_plain);
    let rest = Vec::from_iter(rest.map(|name| (name.clone(), Path::new(".local").join(name))));
    // Of two sessions that open at once, only the one that makes this goes on.
    match fs::create_dir(home.join(".local")) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => return Ok(()),
        made => made?,
    }
    for (old, new) in MOVED.map(|(old, new)| (old.into(), new.into())).into_iter().chain(rest) {
        let (old, new) = (home.join::<PathBuf>(old), home.join::<PathBuf>(new));
        if old.symlink_metadata().is_ok() {
            fs::rename(&old, &new)?;
            symlink(&new, &old)?;
        }
    }
    Ok(())
}

/// Makes `links`. Only one that is granted is worth an error.
pub fn link(plan: &Plan, links: &[Link]) -> io::Result<()> {
    let made = links.iter().map(|link| match make(plan, link) {
        Err(_) if !link.is_granted => Ok(()),
        outcome => outcome,
    });
    Vec::from_iter(made).into_iter().collect()
}

fn make(plan: &Plan, Link { name, is_granted }: &Link) -> io::Result<()> {
    let (ours, theirs) = (plan.home.join(name), plan.real_home.join(name));
    if is_in_cache(name) || ours.canonicalize().is_ok_and(|end| theirs.canonicalize().is_ok_and(|same| same == end)) {
        return Ok(());
    }
    if holds_writable(name) || is_uv_python(name, &theirs) {
        // A hidden entry among toolchains is their installer's lock or scratch space, which commands need their own of.
        let is_wanted = |entry: &fs::DirEntry| *is_granted || !entry.file_name().as_encoded_bytes().starts_with(b".");
        let entries = fs::read_dir(&theirs)?.flatten().filter(is_wanted);
        let links = entries.map(|entry| Link { name: name.join(entry.file_name()), is_granted: *is_granted });
        return link(plan, &Vec::from_iter(links));
    }
    if *is_granted { lead_to(&ours, &theirs) } else { link_unless_taken(&ours, &theirs) }
}

/// Makes a link, and sets aside what commands have put in its place.
pub(crate) fn lead_to(ours: &Path, theirs: &Path) -> io::Result<()> {
    if ours.symlink_metadata().is_ok() && !is_link_to(ours, theirs) {
        fs::rename(ours, set_aside(ours))?;
    }
    link_unless_taken(ours, theirs)
}

fn link_unless_taken(ours: &Path, theirs: &Path) -> io::Result<()> {
    fs::create_dir_all(ours.parent().unwrap_or(ours))?;
    match symlink(theirs, ours) {
        Err(error) if error.kind() == io::ErrorKind::AlreadyExists => Ok(()),
        made => made,
    }
}

/// Removes the links that earlier sessions made at `name`, and brings back what had made way for them.
pub(crate) fn unlink(plan: &Plan, name: &Path) {
    let ours = plan.home.join(name);
    if holds_writable(name) || is_uv_python(name, &ours) {
        let entries = Vec::from_iter(fs::read_dir(&ours).into_iter().flatten().flatten());
        entries.iter().for_each(|entry| unlink(plan, &name.join(entry.file_name())));
    } else if is_link_to(&ours, &plan.real_home.join(name)) && fs::remove_file(&ours).is_ok() {
        let _ = fs::rename(set_aside(&ours), &ours);
        // These go only if they are empty.
        for dir in name.ancestors().skip(1).take_while(|dir| !holds_writable(dir)) {
            let _ = fs::remove_dir(plan.home.join(dir));
        }
    }
}

fn is_link_to(link: &Path, target: &Path) -> bool {
    fs::read_link(link).is_ok_and(|found| found == target)
}

fn set_aside(path: &Path) -> PathBuf {
    path.with_added_extension("private")
}

/// Whether one link here would take away a place that tools must write. Its entries are linked instead.
fn holds_writable(name: &Path) -> bool {
    let usual = PROGRAMS.iter().chain(&WRITABLE).map(Path::new);
    usual.chain(caches::places()).any(|place| place.starts_with(name))
}

fn is_uv_python(name: &Path, path: &Path) -> bool {
    name.parent() == Some(UV_PYTHONS.as_ref()) && path.symlink_metadata().is_ok_and(|it| it.is_dir())
}

fn is_in_cache(name: &Path) -> bool {
    caches::places().any(|place| name.starts_with(place))
}
