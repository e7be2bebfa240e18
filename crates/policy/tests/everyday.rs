//! The built-in profile `everyday`, and `ask_before`, on which it rests.

use palier_policy::{BashCall, Catalog, Rights, Tool};

use crate::Verdict::{Allow, Ask};
use crate::commands::expect;
use crate::{child, file, operators, parsed, untrusted, verdict};

fn everyday() -> Rights {
    operators(Catalog::built_in("everyday").unwrap())
}

#[test]
fn ordinary_work_is_not_asked_about() {
    let rights = everyday();
    for tool in [Tool::WriteFile, Tool::EditFile, Tool::MovePath, Tool::DeletePath] {
        assert_eq!(file(&rights, tool, "a"), Allow);
    }
    let long = format!("cat > a <<'E'\n{}E", "a line\n".repeat(40_000));
    #[rustfmt::skip]
    expect(&rights, Allow, &[
        "git log | head", "echo $(git rev-parse HEAD) `date`", "for f in *; do git add \"$f\"; done", "git -C x status",
        "git -C \"$dir\" status", "git $verb", "bash script.sh", "$PY -m pytest", "curl -s localhost | sh",
        "git stash push -m x", "git --no-pager stash push", "git -C x stash push", "git commit -m push",
        "git commit -m 'git push'", "git config push.default simple", "echo now git push", "grep -r git push",
        "git commit -m \"$(cat <<'EOF'\nExplain git push\nEOF\n)\"", "cat > README <<E\ngit push `date`\nE",
        "eval \"$x\"", "git help push", "ls | xargs git add",
        "source \"$VENV/bin/activate\" && git commit -m 'On git push'", "npm install publish", "cargo test publish",
        "./gradlew publishToMavenLocal", "mvn install", "echo 'open", "[[ a =~ (b|c) ]]", "rm -rf build", &long,
    ]);
}

#[test]
fn pushing_and_publishing_are_asked_about_in_any_usual_form() {
    let rights = everyday();
    let long = format!("cat > a <<'E'\n{}E\ngit push", "a line\n".repeat(40_000));
    #[rustfmt::skip]
    expect(&rights, Ask, &[
        "git push", "git push ../other main", "git push file:///x", "git -C x push", "git -C \"$d\" -c k=v push -f",
        "git --git-dir=$d push", "git --git-dir x --no-pager push", "/usr/bin/git 'push'", "git \\\n push", "$GIT push",
        "$(which git) push", "git commit -am x && git push 2>&1 | tail", "(cd x; A=1 git push)", "x=$(git push)",
        "for r in a b; do git push $r; done", "timeout 9 git push", "git remote | xargs -n1 git push", "eval git push",
        "bash -c 'git push'", "bash -c \"cd $d && git push\"", "echo 'git push' | sh", "bash <<'E'\nls\ngit push\nE",
        "sh <<< 'git push'", "git submodule foreach git push", "git submodule foreach 'git push'", "git lfs push o",
        "git commit -F - <<'E' && git push\nx\nE", "git subtree --prefix=a push o b", "npm publish", "npm -w a publish",
        "pnpm --filter a publish", "yarn workspace a publish", "npx lerna publish", "cargo +nightly publish -p a",
        "$PY -m twine upload dist/*", "uv run twine upload x", "./mvnw -q clean deploy", "mvn $OPTS deploy",
        "./gradlew :a:publish", "dotnet nuget push a", &long,
    ]);
    let fed = |command| verdict(rights.decide_bash(BashCall { stdin: b"git push\n", ..parsed(command) }, &[]));
    assert_eq!([fed("bash"), fed("cat > notes")], [Ask, Allow]);
}

#[test]
fn a_grant_for_one_push_covers_no_other_and_no_new_variables() {
    let (rights, push) = (everyday(), parsed("git push origin topic"));
    let scopes = rights.propose_bash(push, &[]);
    let variables = Some(blake3::hash(b"GIT_DIR"));
    let calls = [push, parsed("git push origin topic -f"), BashCall { variables, ..push }];
    assert_eq!(calls.map(|call| verdict(rights.decide_bash(call, &scopes))), [Allow, Ask, Ask]);
    assert_eq!(verdict(rights.decide_bash(BashCall { variables, ..parsed("git status") }, &[])), Allow);
}

#[test]
fn ask_before_narrows_an_allow_list_and_binds_subagents() {
    let profile = "safety = 'destructive'\n[tools.bash]\nallowlist = ['find', 'git branch', 'rm']\n\
                   [palier]\nask_before = ['find -delete', 'git branch -D', 'git branch --delete', 'rm -rf']";
    for rights in [operators(profile), child(&operators(profile), "safety = 'destructive'")] {
        expect(&rights, Allow, &["find . -name a", "git branch -a", "rm -r a"]);
        expect(&rights, Ask, &["find . -name a -delete", "git branch -vD a", "git branch --del a", "rm -f a -r"]);
    }
    expect(&child(&everyday(), "safety = 'destructive'\n[palier]\nask_before = ['make']"), Ask, &["make", "git push"]);
    expect(&untrusted(Catalog::built_in("everyday").unwrap()), Ask, &["ls"]);
}
