//! `keep_variables`: what one command exports, the next one has.

use palier_api::v1::{self, Status, Verdict};
use serde_json::json;

use crate::harness::*;

fn keeping() -> String {
    format!("{SHELL}keep_variables = true\n")
}

/// What Python's `activate` does, in its words.
const ACTIVATE: &str = r#"
deactivate () {
    if [ -n "${_OLD_VIRTUAL_PATH:-}" ] ; then PATH="${_OLD_VIRTUAL_PATH:-}"; export PATH; unset _OLD_VIRTUAL_PATH; fi
    unset VIRTUAL_ENV
    if [ ! "${1:-}" = "nondestructive" ] ; then unset -f deactivate; fi
}
deactivate nondestructive
export VIRTUAL_ENV=$PWD/$1
_OLD_VIRTUAL_PATH="$PATH" _OLD_VIRTUAL_PS1=
export PATH="$VIRTUAL_ENV/bin:$PATH" PS1="($1) ${PS1:-}"
"#;

#[test]
fn exported_and_unset_variables_reach_the_next_command() {
    on_both_tiers(|world| {
        let session = world.open(&keeping());
        session.run(r#"export A=1 ODD=$'it\'s "$(touch x)"\n\xff\\' EMPTY=; LOCAL=1; unset PAGER"#);
        let stopped = session.bash("set -eu; export A=2; false; echo never >&2");
        assert_eq!((stopped.code(), stopped.stderr()), (1, ""));
        assert_eq!(
            session.run(r#"bash -c 'echo $A ${LOCAL-none} ${PAGER-none} "[${EMPTY-none}]"'"#),
            "2 none none []\n"
        );
        session.run(r#"[[ $ODD == $'it\'s "$(touch x)"\n\xff\\' && ! -e x ]]"#);
        assert_eq!(session.bash("set -e; unset A; exit 7").code(), 7);
        assert_has(session.bash("echo ${A-none}; nonesuch").stderr(), "line 1: nonesuch");
        assert_eq!(session.run("echo ${A-none}"), "none\n");

        let job = session.call("bash", json!({"command": "echo ${PAGER-none}; export JOB=1", "background": true}));
        let ended = session.call("job_output", json!({"job_id": job.text("job_id"), "wait_seconds": 20}));
        assert_eq!([ended.stdout(), &session.run("echo ${JOB-none}")], ["none\n"; 2]);

        assert_eq!(world.open(&keeping()).run("echo $PAGER"), "cat\n");
        let plain = world.open(SHELL);
        plain.run("export A=1");
        assert_eq!(plain.run("echo ${A-none}"), "none\n");
    });
}

#[test]
fn the_model_is_told_whether_variables_last() {
    as_user(|world| {
        for (profile, says) in [("everyday", "venv last between calls"), ("deployer", "Variables do not last")] {
            let request = v1::ListToolsRequest { session_id: world.open(profile).info.id };
            let tools = world.block_on(world.client().agent.list_tools(request)).unwrap().into_inner().tools;
            assert_has(&tools.iter().find(|tool| tool.name == "bash").unwrap().description, says);
        }
    });
}

#[test]
fn a_python_environment_stays_active_until_it_is_left() {
    on_both_tiers(|world| {
        world.write("activate", ACTIVATE);
        let session = world.open(&keeping());
        let path = session.run("echo $PATH");
        for name in ["one", "two"] {
            session.run(&format!(". ./activate {name}"));
            session.run("true");
            assert_eq!(session.run("echo $PATH"), format!("{}/{name}/bin:{path}", world.workspace.display()));
        }
        session.run("deactivate");
        assert_eq!(session.run("echo $VIRTUAL_ENV$PATH"), path);
        session.fails("deactivate", "command not found");
        assert_eq!(session.run("echo ${!_OLD_@}"), "\n");
    });
}

#[test]
fn what_palier_sets_for_one_command_does_not_go_stale() {
    as_user(|world| {
        world.sh("git init -q");
        let (session, fresh) = (world.open(&keeping()), world.open(SHELL));
        session.run("export PATH=/first:$PATH");
        // From here on, commands are given variables that keep git from recording the mask.
        world.write(".env", "KEY=value\n");
        let show = "echo $PATH $GIT_CONFIG_COUNT $https_proxy $CARGO_NET_OFFLINE | sed 's,sessions/[^/]*,,g'";
        assert_eq!(session.run(show), format!("/first:{}", fresh.run(show)));

        let lent = |command| json!({"command": command, "access": {"host": "example.test", "reason": "a test"}});
        let mut approver = world.approver();
        let first = approver.decide(&session, "bash", lent("export COPY=$https_proxy; echo $COPY"), Verdict::Once).1;
        assert_has(first.stdout(), "http://palier:");
        assert_eq!(session.run(show), format!("/first:{}", fresh.run(show)));
        session.run("[[ $COPY == $https_proxy ]]; export https_proxy=http://elsewhere.test");
        let second =
            approver.decide(&session, "bash", lent("[[ $COPY == $https_proxy ]] && echo $COPY"), Verdict::Once).1;
        assert!(second.stdout().starts_with("http://palier:") && second.stdout() != first.stdout(), "{second:?}");
    });
}

#[test]
fn kept_variables_are_shown_redacted_and_stretch_no_rule() {
    on_both_tiers(|world| {
        world.write(".env", "TOKEN=hunter22\n");
        world.write("hook", "echo ran >> log\n");
        let session = world.open(
            "safety = 'destructive'\n[tools.bash]\nallowlist = ['printenv', 'bash /dev/null']\n\
             [palier]\nkeep_variables = true\nenv_from = { '.env' = ['TOKEN'] }",
        );
        let bash = |command| json!({ "command": command });
        session.run("printenv PATH");
        let export = "export COPY=$TOKEN BASH_ENV=$PWD/hook PATH=bin:$PATH";
        world.approver().decide(&session, "bash", bash(export), Verdict::Once);

        let mut approver = world.approver();
        let (shown, _) = approver.decide(&session, "bash", bash("printenv COPY"), Verdict::Decline);
        let warnings = shown.warnings.join("\n");
        assert_has(&warnings, "export COPY=[redacted TOKEN]");
        assert_has(&warnings, "export PATH=bin:$PATH");
        let (_, reply) = approver.decide(&session, "bash", bash("printenv COPY"), Verdict::Session);
        assert_eq!([reply.stdout(), &session.run("printenv COPY")], ["[redacted TOKEN]\n"; 2]);
        assert!(!world.exists("log"), "a waiting shell loaded BASH_ENV");

        // That yes was for those variables, and for no others.
        approver.decide(&session, "bash", bash("export GIT_PAGER=other; bash -c :"), Verdict::Once);
        assert_eq!(world.read("log"), "ran\n");
        approver.decide(&session, "bash", bash("printenv COPY"), Verdict::Decline);
    });
}

#[test]
fn too_much_is_not_kept_and_a_forged_note_runs_nothing() {
    as_user(|world| {
        let session = world.open(&keeping());
        session.run("export A=1");
        for size in ["100K", "2M"] {
            let reply = session.bash(&format!("export A=2 BIG=$(head -c {size} /dev/zero | tr '\\0' x)"));
            assert_has(&reply.message, "variables were not kept");
        }
        assert_eq!(session.run("echo $A ${#BIG}"), "1 0\n");
        let forged =
            r#"trap - EXIT; { pwd; printf '\0'; declare -px; echo 'declare -x a;>x="1"'; printf '\0>y\0'; } >&200"#;
        session.call("bash", json!({ "command": forged })).expect(Status::Ok);
        assert_eq!(session.run("ls"), "");
    });
}

#[test]
fn a_preview_keeps_variables_only_where_it_stands_in_for_the_command() {
    as_user(|world| {
        let session = world.open("safety = 'destructive'\n[palier]\nkeep_variables = true\nreview = 'effects'");
        session.run("export A=1");
        let preview = session.call("bash", json!({"command": "echo $A; export A=2", "preview": true}));
        assert_eq!([preview.stdout(), &session.run("echo $A")], ["1\n"; 2]);
    });
}
