//! What a remembered prefix covers.

use palier_policy::Scope;

use crate::Verdict::{Allow, Ask, Deny};
use crate::commands::{expect, with_rules};
use crate::{parsed, verdict};

/// A command that is approved, what its prefix then covers, and what it does not. The last two follow the prefix.
#[rustfmt::skip]
const CASES: &[(&str, &[&str], &[&str])] = &[
    ("git branch", &["-avv", "--list 'a*'", "--merged main", "--format=x", "topic"], &[
        "-D a", "-d a", "-vD a", "a -D", "--delete a", "--del a", "--d a", "-f a b", "--forc a b", "-M a", "-C a b",
        "'-'D a", "\\-D a", "-{D,v} a", "$flag a", "\"$flag\" a", "a$more", "*", "--set-upstream-to=x",
        "\"$(cat <<'E'\n-D\nE\n)\" a",
    ]),
    ("git log", &["--oneline -5 -p", "src/*.rs", "main -- *.rs", "\"v$n\"", "--output-indicator-new=x"], &[
        "--output=x", "--output x", "--outp=x", "-p --ext-diff", "--grep -- --output=x", "*.rs", "--grep -- *",
    ]),
    ("git diff", &["--stat HEAD"], &["--output=x"]),
    ("git show", &["HEAD:a"], &["--output=x"]),
    ("git stash list", &["-p"], &["--output=x"]),
    ("git stash", &["-u -m wip"], &["drop", "clear", "-q drop", "branch a"]),
    ("git grep", &["-n a"], &["-Orm a", "-nO a", "--open=rm a"]),
    ("git commit", &["-am 'a -D'", "--all --allow-empty"], &["--amend", "--am"]),
    ("git tag", &["-l", "v1"], &["-d v1", "-af v1"]),
    ("git switch", &["main", "-c a"], &["-f a", "-C a", "--discard a"]),
    ("git remote", &["-v"], &["remove a", "-v set-url a b", "prune a"]),
    ("git reflog", &["-5"], &["expire --all", "e*"]),
    ("git fetch", &["origin main", "--all --tags"], &["--upload-pack=x .", "o +a:main", "ext::x", "-p"]),
    ("find", &[". -name '*.rs' -print", "src -depth -executable"], &[
        ". -delete", ". -name a -o -delete", ". -fprint x", ". -fprintf x y", ". -fls x", ". -exec rm {} +", "-- . $x",
    ]),
    ("cargo test", &["-qp a --lib name -- --nocapture", "-j4"], &["--config x", "--config=x", "-Zx", "-- --logfile x"]),
    ("cargo clippy", &["-- -D warnings"], &["--fix", "-- -C linker=x"]),
    ("go test", &["./... -run A -count=1 -v"], &["-exec rm", "--exec=rm", "-toolexec=x", "-o x", "-vet=x"]),
    ("go env", &["GOPATH"], &["-w A=b"]),
    ("pytest", &["-xvk a tests/*.py", "--tb=short"], &["--basetemp=src", "--junitxml x", "-p x", "-xpx", "@args"]),
    ("mypy", &["--strict ."], &["--install-types", "--junit-xml x"]),
    ("ruff check", &["."], &["--fix", "-o x"]),
    ("tsc", &["--noEmit -p ."], &["--outFile x", "-b --clean"]),
    ("pip install", &["-r r.txt a"], &["--target x a", "--log x", "--python x"]),
    ("npm install", &["-D @a/b"], &["--git=x", "--prefix x", "-g a"]),
    ("npm run lint", &["-- src"], &["--script-shell=x", "-- --fix"]),
    ("make test", &["-j4", "-j 4 -k"], &["clean", "-j clean", "SHELL=x", "--eval=x", "-f x", "-kf x"]),
    ("dotnet build", &["-c Release"], &["/t:Clean", "-p:PostBuildEvent=x", "-o x"]),
    ("mvn test", &["-q -Dtest=A"], &["deploy", "-Djvm=x"]),
    ("gradle test", &["--tests A"], &["publish", "-I x"]),
];

#[test]
fn a_prefix_covers_no_argument_that_deletes_overwrites_or_runs_something() {
    let rights = with_rules("");
    for (prefix, covered, uncovered) in CASES {
        let scopes = rights.propose_bash(parsed(prefix), &[]);
        assert_eq!(scopes, [Scope::Prefix(prefix.split(' ').map(str::to_owned).collect())]);
        for (arguments, wanted) in covered.iter().map(|a| (a, Allow)).chain(uncovered.iter().map(|a| (a, Ask))) {
            let line = format!("{prefix} {arguments}");
            assert_eq!(verdict(rights.decide_bash(parsed(&line), &scopes)), wanted, "{line}");
            let offer = rights.propose_bash(parsed(&line), &[]);
            assert_eq!(offer == [Scope::Command { command: line.clone(), stdin: None }], wanted == Ask, "{line}");
        }
    }
}

#[test]
fn a_verb_that_is_not_known_gets_no_prefix() {
    for line in
        ["git gc", "git update-ref a b", "git co main", "git worktree remove a", "cargo clean", "pip uninstall a"]
    {
        let offer = with_rules("").propose_bash(parsed(line), &[]);
        assert_eq!(offer, [Scope::Command { command: line.to_owned(), stdin: None }]);
    }
}

#[test]
fn an_allow_list_still_covers_every_option() {
    expect(&with_rules("allowlist = ['find', 'git branch']"), Allow, &["find . -delete", "git branch -D a"]);
}

#[test]
fn a_commit_whose_message_is_a_here_document_is_like_any_other() {
    let message = "Don't (ever) run `rm` or $(rm)\n\n  \"Why\": é # 1) \\n; rm x\n";
    let commits = [
        format!("git commit -m \"$(cat <<'EOF'\n{message}EOF\n)\""),
        format!("git add -A && git commit -qm \"$(cat <<\"E\"\n{message}E\n  )\" && git status"),
        format!("git commit -F - <<'EOF'\n{message}EOF"),
        format!("git add . && git commit -F- << 'EOF'\n{message}EOF\ngit status\n"),
        format!("git commit -F - <<'EOF' && git status -s\n{message}EOF\n"),
        "git commit -m \"$(cat <<EOF\nIt's plain\nEOF\n)\"".to_owned(),
        "git commit -F - <<-EOF\n\tIt's plain\n\tEOF".to_owned(),
    ];
    let commits = commits.each_ref().map(String::as_str);
    let listed = with_rules("allowlist = ['git add', 'git commit', 'git status']\ndenylist = ['rm']");
    expect(&listed, Allow, &commits);
    expect(&with_rules("denylist = ['cat']"), Deny, &commits[..2]);
    let asking = with_rules("");
    let scopes = asking.propose_bash(parsed(commits[1]), &[]);
    for line in commits {
        assert_eq!(verdict(asking.decide_bash(parsed(line), &scopes)), Allow, "{line}");
    }
    #[rustfmt::skip]
    expect(&listed, Ask, &[
        "git commit -m \"$(cat <<E\n$(touch x)\nE\n)\"", "git commit -m \"$(cat <<'E'\nE\ntouch x\n)\"",
        "git commit -m \"$(cat <<'E'\nE)\"; touch x; : \"\nE\n)\"", "git commit -m \"$(cat .env <<'E'\nE\n)\"",
        "git commit -m \"$(cat <<'E' >x\nE\n)\"", "git commit -m \"$(cat <<'E' | sh\nE\n)\"",
        "git commit -m $(cat <<'E'\na\nE\n)", "git commit -F - <<E\n`touch x`\nE", "git commit -F - <<'E' >x\nE",
        "git commit -F - <<'E' && touch x\na\nE", "git commit -F - <<'E'\nE\ntouch x", "git status <<'E'\na\nE",
    ]);
}
