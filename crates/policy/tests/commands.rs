use std::time::{Duration, Instant};

use palier_policy::script::{Coverage, Script};
use palier_policy::{Access, BashCall, Rights, Scope};

use crate::Verdict::{self, Allow, Ask, Deny};
use crate::{bash, operators, parsed, verdict};

pub fn with_rules(rules: &str) -> Rights {
    operators(&format!("safety = 'destructive'\n[tools.bash]\n{rules}"))
}

fn denying() -> Rights {
    with_rules(
        "permission = 'always'\ndenylist = ['rm', 'git push', 'chmod -Rf', 'mkfs*', '> /dev/sda']\n\
         denylist_standalone = ['python']\nsensitive_patterns = ['curl']",
    )
}

pub fn expect(rights: &Rights, wanted: Verdict, commands: &[&str]) {
    let wrong: Vec<_> = commands.iter().map(|line| (line, bash(rights, line))).filter(|(_, v)| *v != wanted).collect();
    assert!(wrong.is_empty(), "not {wanted:?}: {wrong:#?}");
}

#[rustfmt::skip]
const SMUGGLED: &[&str] = &[
    "git status; touch x", "git status && touch x", "git status || touch x", "git status | tee x",
    "git status & touch x", "git status\ntouch x", "git status\n\\touch x", "git status $(touch x)",
    "git status `touch x`", "git status \"$(touch x)\"", "git status <(touch x)", "git status ${x:-`touch x`}",
    "git status ${x@P}", "git status $((x))", "git status $[x]", "git status > x", "git status >> x", "git status &> x",
    "git status 2>&1 >x", "git status >&x", "git status < x", ">x git status", "git status >/dev/null/../x",
    "git status <<< x", "git status <<E\n$(touch x)\nE", "git status <<E\nE\ntouch x", "PATH=. git status",
    "PATH=.; git status", "export PATH=.; git status", "git() { touch x; }; git status", "(git status; touch x)",
    "for PATH in .; do git status; done", "git $verb", "git statu?", "$git status", "git statusx", "./git status",
    "git", "git >/dev/null push status", "git status \\ #; touch x", "git status\r#; touch x", "git status#; touch x",
    "git status\u{a0}#; touch x", "git status # \\\ntouch x", "git status\\\nx", "git status '", "git status )", "",
];

#[test]
fn an_allow_rule_covers_its_command_however_it_is_quoted() {
    #[rustfmt::skip]
    expect(&with_rules("allowlist = ['git status', 'ls *', 'find']"), Allow, &[
        "git status", "  git   status  -s\n", "'git' \"sta\"tus", "git status \\\n  -s", "git status 2>&1",
        "git status >/dev/null 2>&1", "git status && ls -l | ls; ls", "ls *.rs \"$HOME\" ${PWD} 'a;b' é \"é $?\"",
        "ls # ; touch x", "find . -name '*.rs'", "ls -n 5 a=b",
    ]);
}

#[test]
fn an_allow_rule_covers_nothing_chained_nested_or_redirected() {
    expect(&with_rules("allowlist = ['git status']"), Ask, SMUGGLED);
    expect(&with_rules("permission = 'never'\nallowlist = ['git status']"), Deny, SMUGGLED);
    let wrappers = with_rules("allowlist = ['env', 'find', 'bash', 'printf', 'timeout 5 make']");
    expect(&wrappers, Ask, &["env touch x", "find . -exec touch {} +", "bash -c 'touch x'", "printf -v 'a[$(x)]' y"]);
    expect(&wrappers, Allow, &["env", "timeout 5 make all"]);
}

#[test]
fn a_session_grant_covers_nothing_chained_nested_or_redirected() {
    let rights = with_rules("allowlist = ['ls']");
    let scopes = rights.propose_bash(parsed("git status -s"), &[]);
    let decide = |line| verdict(rights.decide_bash(parsed(line), &scopes));
    assert_eq!([decide("git status ."), decide("ls && git status")], [Allow, Allow]);
    for line in SMUGGLED {
        assert_eq!(decide(line), Ask, "{line}");
    }
}

#[test]
fn a_deny_rule_finds_its_command_anywhere() {
    #[rustfmt::skip]
    expect(&denying(), Deny, &[
        "rm x", "/bin/rm x", "\\rm x", "'r'm x", "r\"\"m x", "ls; rm x", "ls | rm x", "echo $(rm x)", "echo \"`rm x`\"",
        "A=1 rm x", "A=$(rm x)", "(rm x)", "f() { rm x; }", "if true; then rm x; fi", "cat <(rm x)", "! rm x",
        "cat <<E\n$(rm x)\nE", "env A=1 rm x", "sudo -u root rm x", "ls | xargs -I {} rm {}", "time nice -n 5 rm x",
        "timeout 5s rm x", "command rm x", "find . -exec rm {} \\;", "bash -c 'rm x'", "sh -ec \"bash -c 'rm x'\"",
        "bash -o pipefail -c 'rm x'", "eval rm x", "trap 'rm x' EXIT", "watch 'rm x'", "git 'push' -f", "python",
        "mkfs.ext4 x", "echo >/dev/sda",
    ]);
}

#[test]
fn what_might_be_denied_is_asked_about() {
    #[rustfmt::skip]
    expect(&denying(), Ask, &[
        "$x y", "r? x", "{rm,x}", "$'\\x72m' x", "r\\\nm x", "$(echo rm) x", "echo rm x | sh", "bash -c \"$x\"",
        "eval $x", "source <(echo rm x)", "echo ${x:-`rm x`}", "cat <<E\n`rm x`\nE", "git -C . push", "git $verb",
        "git >/dev/null push", "echo push | xargs git", "chmod -f -R 0 x", "alias l=rm", "echo 'open", "curl x",
        "env -S'rm x'", "flock file rm x", "cat <<'E'\nE x '\nE\nrm x #'",
    ]);
}

#[test]
fn a_deny_rule_leaves_ordinary_commands_alone() {
    #[rustfmt::skip]
    expect(&denying(), Allow, &[
        "echo rm", "rmdir x", "git commit -m push", "git log $ref", "command -v rm", "python x.py", "bash build.sh",
        "cat > a <<'E'\nrm `x`\nE", "cat <<-E\n\t$HOME\n\tE\nls", "A=1 make > log 2>&1", "echo $(date) '$(rm x)'",
        "for f in *.rs; do wc -l \"$f\"; done", "[ -f x ] && echo {1..3}", "echo {\u{10ffff}..", "export A=1",
    ]);
}

#[test]
fn only_an_exact_grant_settles_a_doubt_and_none_lifts_a_denial() {
    let rights = denying();
    for (line, after) in [("git -C . push", Allow), ("git push", Deny)] {
        let scopes = rights.propose_bash(parsed(line), &[]);
        assert_eq!(scopes, [Scope::Command { command: line.to_owned(), stdin: None }]);
        assert_eq!(verdict(rights.decide_bash(parsed(line), &scopes)), after);
    }
}

#[test]
fn a_prefix_is_offered_only_where_arguments_do_not_change_the_risk() {
    let rights = with_rules("");
    let offer = |line| rights.propose_bash(parsed(line), &[]);
    let prefix = |words: &str| Scope::Prefix(words.split(' ').map(str::to_owned).collect());
    assert_eq!(offer("cargo test -q 2>&1 | tail -5"), [prefix("cargo test"), prefix("tail")]);
    assert_eq!(offer("npm run build -- --watch"), [prefix("npm run build")]);
    for line in ["rm a", "bash x.sh", "python3 -c 1", "env ls", "uv run x", "git -c a=b log", "git push", "ls > x"] {
        assert_eq!(offer(line), [Scope::Command { command: line.to_owned(), stdin: None }]);
    }
}

#[test]
fn a_grant_covers_neither_other_input_nor_other_access() {
    let rights = with_rules("");
    let (data, within, write) =
        (Access::Read("/data".into()), Access::Read("/data/a".into()), Access::Write("/data".into()));
    let call = BashCall { stdin: b"print(1)", access: Some(&data), ..parsed("python3") };
    let scopes = rights.propose_bash(call, &[]);
    let decide = |call| verdict(rights.decide_bash(call, &scopes));
    assert_eq!([decide(call), decide(BashCall { access: Some(&within), ..call })], [Allow, Allow]);
    assert_eq!(decide(BashCall { stdin: b"print(2)", ..call }), Ask);
    assert_eq!(decide(BashCall { access: Some(&write), ..call }), Ask);
    assert_eq!(rights.propose_bash(call, &scopes), []);
}

#[test]
fn hostile_lines_take_bounded_time_and_stack() {
    let rights = denying();
    for unit in ["$(", "(", "a|", "a&&", "${a:-", "\"$(", "cat <<E ", "eval ", "env ", "`", "{ "] {
        for size in [20_000, 1 << 20] {
            let start = Instant::now();
            assert_ne!(bash(&rights, &format!("{}rm x", unit.repeat(size / unit.len()))), Allow, "{unit}");
            assert!(start.elapsed() < Duration::from_secs(10), "{unit}");
        }
    }
    assert_eq!(bash(&with_rules("permission = 'always'"), &"(".repeat(1 << 20)), Allow);
}

#[test]
fn a_line_that_the_parser_failed_on_is_never_treated_more_leniently() {
    let failed = |rights: &Rights, scopes| {
        verdict(rights.decide_bash(BashCall { command: "ls", ..BashCall::default() }, scopes))
    };
    let exact = [Scope::Command { command: "ls".to_owned(), stdin: None }];
    let prefix = [Scope::Prefix(vec!["ls".to_owned()])];
    assert_eq!([failed(&denying(), &[]), failed(&denying(), &exact)], [Deny, Deny]);
    assert_eq!(failed(&with_rules("permission = 'never'\nallowlist = ['ls']"), &[]), Deny);
    assert_eq!(failed(&with_rules("allowlist = ['ls']"), &[]), Ask);
    assert_eq!(failed(&with_rules(""), &prefix), Ask);
    assert_eq!(failed(&with_rules("permission = 'always'\nsensitive_patterns = ['curl']"), &[]), Ask);
    assert_eq!(failed(&with_rules("permission = 'always'\n[palier]\nask_before = ['git push']"), &[]), Ask);
    assert_eq!(failed(&with_rules("permission = 'always'"), &[]), Allow);
}

#[test]
fn positions_that_are_out_of_range_allow_nothing() {
    let rights = with_rules("allowlist = ['ls']\ndenylist = ['rm', 'mkfs*']");
    let spoilers: [fn(&mut Script); 4] = [
        |script| script.coverage = Coverage::Plain { own: 2 },
        |script| script.commands[0].innermost = usize::MAX,
        |script| script.commands[0].starts[0].0 = usize::MAX,
        |script| script.commands[0].words.clear(),
    ];
    for spoil in spoilers {
        let mut script = palier_parser::parse("ls");
        assert_eq!(verdict(rights.decide_bash(BashCall::new("ls", &script), &[])), Allow);
        spoil(&mut script);
        assert_eq!(verdict(rights.decide_bash(BashCall::new("ls", &script), &[])), Ask, "{script:?}");
    }
}
