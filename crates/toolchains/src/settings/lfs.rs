//! Git LFS in a repository that commands cannot write. Even `git status` has it write there.

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;

use super::git::add_settings;
use crate::shims::{quote, script};
use crate::survey::Survey;

/// Where in the commands' home LFS keeps its temporary files, beside a link to the repository's objects.
pub(crate) const STORAGE: &str = ".cache/git-lfs";

pub(super) fn redirect_storage(survey: &mut Survey<'_>) {
    const FILTER: &str = "git-lfs-filter";
    let Some(git_dir) = survey.input.read_only_git_dir else { return };
    let Some(lfs) = survey.which("git-lfs") else { return };
    survey.plan.files.push(script(FILTER, include_str!("../../scripts/git-lfs-filter"), &[("lfs", &lfs)]));
    survey.plan.files.push(script("bin/git-lfs", include_str!("../../scripts/git-lfs"), &[("lfs", &lfs)]));
    survey.plan.lfs_objects = Some(git_dir.join("lfs/objects"));
    let settings = [
        ("lfs.storage", survey.input.home.join(STORAGE).into()),
        ("filter.lfs.process", OsString::from_vec(quote(&survey.input.support.join(FILTER)))),
    ];
    let variables = add_settings(&survey.plan.env, settings);
    survey.plan.env.extend(variables);
}
