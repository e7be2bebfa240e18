//! Real git, with secrets that hold the mask's bytes as they do under a mount.

use std::path::PathBuf;

use palier_toolchains::{Env, MASK, git_masks};

use crate::User;

const UNTRACKED: [&str; 2] = [".env", "a [b]/#k \"é\" *.key"];

/// A repository in which `.env.prod` is committed, and was changed since.
fn masked() -> (User, Env) {
    let user = User::new();
    user.write(".gitconfig", "[user]\nname = A\nemail = a@example.test");
    user.write(".config/git/ignore", "*.swp");
    let plan = user.plan();
    user.install(&plan.files);
    assert_eq!(user.run(&plan.env, "git init -q; echo old | tee .env.prod > a; git add .; git commit -qm 1"), "");

    let secrets = Vec::from_iter(UNTRACKED.into_iter().chain([".env.prod"]).map(PathBuf::from));
    secrets.iter().for_each(|secret| user.write(&format!("code/app/{}", secret.display()), MASK));
    let (files, extra) = git_masks(&plan, &secrets, &user.at("code/app"));
    user.install(&files);
    (user, plan.env.into_iter().chain(extra).collect())
}

#[test]
fn status_lists_the_secrets_and_sweeping_commands_pass_over_them() {
    let (user, env) = masked();
    assert_eq!(user.run(&env, "git status -s"), " M .env.prod\n?? .env\n?? \"a [b]/\"\n");
    let script = "echo new | tee a b > b.swp; git -C . -c x.y=z add -A; git commit -qam 2; git ls-files; \
        git show HEAD:.env.prod HEAD:a; touch junk; git clean -fd";
    assert_eq!(user.run(&env, script), ".env.prod\na\nb\nold\nnew\nRemoving junk\n");
}

#[test]
fn adding_a_mask_by_force_or_round_the_wrapper_fails_with_a_hint() {
    let (user, env) = masked();
    for add in ["git add -f .env", "git add -f a?*", "/usr/bin/git add -A"] {
        let said = user.run(&env, &format!("{add}; echo $?; git ls-files"));
        assert!(said.contains("hidden from this agent") && said.ends_with("128\n.env.prod\na\n"), "{said}");
    }
}

#[test]
fn a_file_of_the_same_name_in_another_repository_is_recorded() {
    let (user, env) = masked();
    let script = "cd $TMPDIR; git init -q; echo fixture > .env; git add -A; git show :.env";
    assert_eq!(user.run(&env, script), "fixture\n");
}

#[test]
fn without_secrets_git_is_left_alone() {
    let user = User::new();
    assert_eq!(git_masks(&user.plan(), &[], &user.at("code/app")), Default::default());
}
