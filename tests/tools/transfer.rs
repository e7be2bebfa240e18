//! `Upload`, `Download` and `Stat`.

use tokio::io::AsyncReadExt;
use v1::tool_result::Output;

use super::*;

fn upload(world: &World, session: &Session<'_>, path: &str, bytes: &[u8]) -> Reply {
    world.block_on(session.client.clone().upload(&session.info.id, path, bytes)).unwrap().into()
}

fn download(world: &World, session: &Session<'_>, path: &str) -> (Reply, Vec<u8>) {
    let mut bytes = Vec::new();
    (world.block_on(session.client.clone().download(&session.info.id, path, &mut bytes)).unwrap().into(), bytes)
}

fn stat(world: &World, session: &Session<'_>, path: &str) -> v1::ToolResult {
    let request = v1::StatRequest { session_id: session.info.id.clone(), path: path.into() };
    world.block_on(session.client.clone().agent.stat(request)).unwrap().into_inner().result.unwrap()
}

#[test]
fn any_bytes_go_in_and_come_out_in_every_executor() {
    on_each_executor(|world, session| {
        let bytes = Vec::from_iter((0..3_000_000_u32).map(|at| (at.wrapping_mul(2_654_435_761) >> 24) as u8));
        for (path, bytes) in [("a/b/data", &bytes[..]), ("a/b/data", &bytes[5..900]), ("/tmp/empty", &[])] {
            upload(world, session, path, bytes).expect(Status::Ok);
            assert_eq!(session.run(&format!("wc -c < {path}")).trim(), bytes.len().to_string());
            let (result, received) = download(world, session, path);
            assert!(received == bytes && result.status == Status::Ok, "{result:#?}");
        }
        session.run("ln -s a/b/data link; chmod 750 link; touch -d @1000000000 link");
        let (path, kind) = ("a/b/data".into(), v1::EntryKind::File.into());
        let info = v1::FileInfo { path, kind, size: 895, mode: 0o750, modified_at_ms: 1_000_000_000_000 };
        assert_eq!(stat(world, session, "link").output, Some(Output::Stat(info)));
        assert!(
            matches!(stat(world, session, "a").output, Some(Output::Stat(info)) if info.kind() == v1::EntryKind::Dir)
        );

        Reply::from(stat(world, session, "missing")).stopped_by("not_found");
        download(world, session, "missing").0.stopped_by("not_found");
        download(world, session, "a").0.stopped_by("is_directory");
        upload(world, session, "a", b"x").stopped_by("is_directory");
    });
}

#[test]
fn transfers_are_held_to_the_rules_and_the_guard_of_the_file_tools() {
    as_user(|world| {
        [".env", "private/key", ".vscode/tasks.json", "notes.txt"]
            .iter()
            .for_each(|path| drop(world.write(path, "old\n")));
        let (before, outside) =
            (world.picture(), world.write(world.outside.join("file"), "old\n").display().to_string());
        let rules = "[tools.write_file]\ndenylist = ['private']\n[tools.read_file]\ndenylist = ['private']";
        let session = world.open(&format!("safety = 'neutral'\nauto_approve = true\n{rules}"));
        for (path, code) in [(".env", "secret"), ("private/key", "denied_by_rule"), (&outside, "outside_workspace")] {
            upload(world, &session, path, b"new").stopped_by(code);
            let (result, received) = download(world, &session, path);
            assert!(received.is_empty() && result.stopped_by(code).status == Status::Denied);
            Reply::from(stat(world, &session, path)).stopped_by(code);
        }
        upload(world, &session, ".vscode/tasks.json", b"new").stopped_by("protected");
        assert_eq!(download(world, &session, ".vscode/tasks.json").1, b"new");
        upload(world, &world.open("safety = 'safe'"), "notes.txt", b"new").stopped_by("tool_not_allowed");
        download(world, &world.open("enabled_tools = ['grep']"), "notes.txt").0.stopped_by("tool_not_allowed");

        let start = v1::UploadStart { session_id: session.info.id.clone(), path: "notes.txt".into() };
        let unended = [v1::upload_request::Kind::Start(start), v1::upload_request::Kind::Data(b"half".into())];
        let unended = tokio_stream::iter(unended.map(|kind| v1::UploadRequest { kind: Some(kind) }));
        let result = world.block_on(session.client.clone().agent.upload(unended)).unwrap().into_inner().result.unwrap();
        assert_has(&Reply::from(result).stopped_by("invalid_argument").message, "broke off");
        world.assert_is(&before);

        let (asking, mut approver) = (world.open("safety = 'neutral'"), world.approver());
        let done = std::thread::scope(|scope| {
            let call = scope.spawn(|| upload(world, &asking, "notes.txt", b"new\n"));
            let prompt = approver.prompt();
            assert!(
                matches!(&prompt.kind, Some(v1::prompt::Kind::Approval(shown)) if shown.diff.contains("-old\n+new"))
            );
            approver.answer(&prompt, Verdict::Once).unwrap();
            call.join().unwrap().expect(Status::Ok)
        });
        assert_eq!(world.read("notes.txt"), "new\n");
        assert!(
            world
                .log(&[])
                .iter()
                .any(|event| event["call_id"] == done.call_id && event["detail"]["content"]["size"] == 4)
        );
        world.replays(&format!("undo {}", done.call_id));
        world.assert_is(&before);
    });
}

#[test]
fn a_file_that_is_too_large_to_store_is_moved_in_constant_memory() {
    const SIZE: u64 = 160 << 20;
    as_user(|world| {
        world.write("data", "small\n");
        let session = world.open("safety = 'neutral'\nauto_approve = true");
        let (mut client, id, peak) = (session.client.clone(), &session.info.id, || world.daemon_memory("VmHWM"));
        let at_first = peak();
        let sent = Reply::from(world.block_on(client.upload(id, "data", tokio::io::repeat(7).take(SIZE))).unwrap());
        let received = world.block_on(client.download(id, "data", tokio::io::sink())).unwrap();
        assert!(matches!(received.output, Some(Output::Stat(info)) if info.size == SIZE));
        assert_eq!(world.sh("tr -d '\\007' < data | wc -c"), "0\n");
        assert!(peak() - at_first < 48, "the daemon grew from {at_first} to {} MiB", peak());

        world.replays(&format!("undo {}", sent.call_id));
        assert_eq!(world.read("data"), "small\n");
        world.sh("truncate -s 200M large");
        assert_has(&upload(world, &session, "large", b"tiny").message, "cannot be undone for large (over 100 MiB)");
        assert_eq!(world.read("large"), "tiny");
    });
}

#[test]
fn the_command_line_transfers_files_and_a_failed_download_replaces_nothing() {
    as_user(|world| {
        world.profile("writer", "safety = 'neutral'\nauto_approve = true");
        let (palier, kept) = (world.binary.display(), world.write(world.outside.join("kept"), "kept\n"));
        world.sh(&format!("printf 'a\\0b' | {palier} upload -a writer - in && {palier} download -a writer in out"));
        assert_eq!(world.read("out"), "a\0b");
        assert_has(&world.sh(&format!("{palier} stat -a writer in")), "file 0644 3 ");
        let missing = world.palier(&["download", "-a", "writer", "missing", kept.to_str().unwrap()]);
        assert!(!missing.status.success() && world.read(&kept) == "kept\n");
        world.sh(&format!("chmod 600 out; ln -s out link; {palier} download -a writer in link; test -L link"));
        assert_eq!(world.sh(&format!("stat -c %a out; {palier} download -a writer in /dev/null")), "600\n");
        let unreadable = world.palier(&["upload", "-a", "writer", world.outside.to_str().unwrap(), "in"]);
        assert!(!unreadable.status.success() && world.read("in") == "a\0b", "{unreadable:?}");
        assert_has(
            &world.sh(&format!("{palier} stat --json -a writer missing || true")),
            "\"error_code\":\"not_found\"",
        );
    });
}

#[test]
fn downloads_that_nobody_reads_hold_up_no_other_call() {
    as_user(|world| {
        world.sh("truncate -s 90M large");
        let session = world.open("safety = 'neutral'\nauto_approve = true");
        let request = v1::DownloadRequest { session_id: session.info.id.clone(), path: "large".into() };
        let _unread = [(); 4].map(|()| {
            let mut pieces = world.block_on(world.client().agent.download(request.clone())).unwrap().into_inner();
            assert!(world.block_on(pieces.message()).unwrap().is_some());
            pieces
        });
        upload(world, &session, "small", b"x").expect(Status::Ok);
        assert_eq!(session.call("read_file", json!({ "path": "small" })).text("content"), "x");
    });
}
