use std::os::unix::fs::symlink;

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use super::*;

const DIR: State = State::Dir { mode: 0o755 };

fn link(target: &str) -> State {
    State::Link(target.into())
}

fn left_out(why: Why) -> State {
    State::LeftOut { why, mark: [1, 2, 3] }
}

fn copy_state() -> CopyState {
    let base = [
        ("/w", DIR),
        ("/w/a", State::file(b"a", 0o644)),
        ("/w/big", left_out(Why::TooLarge)),
        ("/w/d", DIR),
        ("/w/d/__pycache__", left_out(Why::Rebuildable)),
        ("/w/out", link("/elsewhere")),
    ];
    CopyState::new("/w".into(), base.into_iter().map(|(path, state)| (path.into(), state)).collect())
}

/// Has the container say things, and send the content `x` with them.
fn say(copy_state: &mut CopyState, reported: &[(&str, State)]) -> io::Result<()> {
    let entry = |(path, state): &(&str, State)| Entry {
        path: path.into(),
        state: state.clone(),
        stamp: Default::default(),
        is_settled: true,
    };
    let batch =
        copy_state.vet(reported.iter().map(entry).collect(), vec![b"x".to_vec().into(), b"unasked".to_vec().into()])?;
    assert!(batch.blobs.iter().all(|blob| **blob == b"x"));
    copy_state.note(&batch.deltas);
    Ok(())
}

fn offered(copy_state: &CopyState) -> Vec<String> {
    copy_state.offer().into_keys().map(|path| path.display().to_string()).collect()
}

#[test]
fn odd_paths_and_contents_that_were_not_sent_are_refused() {
    let long = format!("/w/{}", "n".repeat(256));
    for path in ["/w/../x", "/w/d/../../x", "/w//x", "/w/./x", "/w/x/", "/w/x\0", &long] {
        assert!(say(&mut copy_state(), &[(path, DIR)]).unwrap_err().to_string().contains("no file can have"), "{path}");
    }
    let error = say(&mut copy_state(), &[("/w/b", State::file(b"a", 0o644))]).unwrap_err();
    assert!(error.to_string().contains("did not send"));
    let mut copy_state = copy_state();
    say(&mut copy_state, &[("/elsewhere/x", DIR), ("/wx", DIR), ("w/x", DIR), ("/w/x", DIR)]).unwrap();
    assert_eq!(offered(&copy_state), ["/w/x"]);
}

#[test]
fn old_states_are_the_hosts_and_special_bits_are_dropped() {
    let mut copy_state = copy_state();
    say(&mut copy_state, &[("/w/a", State::Absent), ("/w/e", State::Dir { mode: 0o3777 })]).unwrap();
    say(&mut copy_state, &[("/w/a", State::file(b"x", 0o6755))]).unwrap();
    let expected = [
        Delta::new("/w/a", State::file(b"a", 0o644), State::file(b"x", 0o755)),
        Delta::new("/w/e", State::Absent, State::Dir { mode: 0o777 }),
    ];
    assert_eq!(Vec::from_iter(copy_state.offer().into_values()), expected);
}

#[test]
fn what_could_not_be_had_back_or_lies_behind_a_link_is_withheld() {
    let (mut copy_state, x) = (copy_state(), State::file(b"x", 0o644));
    say(&mut copy_state, &[("/w/big", left_out(Why::TooLarge))]).unwrap();
    copy_state.open();
    assert_eq!(copy_state.withheld(None), None);
    say(&mut copy_state, &[("/w/big", State::Absent), ("/w/out/x", x), ("/w/device", left_out(Why::Special))]).unwrap();
    assert!(offered(&copy_state).is_empty());
    let note = copy_state.withheld(None).unwrap();
    assert!(["big (", "out/x (", "device ("].iter().all(|part| note.contains(part)), "{note}");
    say(&mut copy_state, &[("/w/d", State::Absent)]).unwrap();
    assert_eq!(offered(&copy_state), ["/w/d", "/w/d/__pycache__"]);
}

#[test]
fn only_links_that_stay_inside_are_offered() {
    let inside = ["../a", "/w/a", "..", "./missing", "up/a", "../d/up/d"];
    let outside =
        ["../..", "/etc", "/", "/w/../etc", "up/..", "../out", "up/out/x", "../../w/a", "__pycache__/x", "l", ""];
    for target in inside.into_iter().chain(outside) {
        let mut copy_state = copy_state();
        say(&mut copy_state, &[("/w/d/up", link("..")), ("/w/d/l", link(target))]).unwrap();
        assert_eq!(offered(&copy_state).contains(&"/w/d/l".to_owned()), inside.contains(&target), "{target}");
    }
}

#[test]
fn a_link_that_takes_too_long_to_follow_is_withheld() {
    let mut copy_state = copy_state();
    let (short, long) = (link(&"a/".repeat(100)), link(&"a/".repeat(2000)));
    say(&mut copy_state, &[("/w/long", long), ("/w/onward", link("long")), ("/w/short", short)]).unwrap();
    assert_eq!(offered(&copy_state), ["/w/short"]);
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn the_kernel_agrees_that_no_offered_link_leads_outside(
        targets in prop::collection::vec("((\\.\\.|\\.|d|p|q|out)/){0,3}(\\.\\.|d|p|q|out)", 4),
    ) {
        let scratch = tempfile::tempdir().unwrap();
        let top = scratch.path().canonicalize().unwrap().join("w");
        std::fs::create_dir_all(top.join("d")).unwrap();
        symlink("..", top.join("out")).unwrap();
        let base = [(top.clone(), DIR), (top.join("d"), DIR), (top.join("out"), link(".."))];
        let mut copy_state = CopyState::new(top.clone(), base.into());
        let made = ["p", "q", "d/p", "d/q"].iter().zip(&targets);
        let made = made.map(|(name, target)| Delta::new(top.join(name), State::Absent, link(target)));
        copy_state.note(&made.collect::<Vec<_>>());
        let offer = copy_state.offer();
        for Delta { path, new, .. } in offer.values() {
            let State::Link(target) = new else { unreachable!() };
            symlink(target, path).unwrap();
        }
        for end in offer.keys().filter_map(|path| path.canonicalize().ok()) {
            prop_assert!(end.starts_with(&top), "{end:?}");
        }
    }
}
