"""Diff, undo and previews."""

import asyncio
from pathlib import Path

import pytest

import palier
from harness import SHELL
from palier import AsyncSession, Change, Session

WRECK = "rm old.txt; echo new > new.txt; echo after > kept.txt"
WRECKED = [Change("kept.txt", kind="modified"), Change("new.txt", kind="created"), Change("old.txt", kind="deleted")]
BEFORE = {"old.txt": "old\n", "kept.txt": "before\n"}
AFTER = {"new.txt": "new\n", "kept.txt": "after\n"}


@pytest.fixture
def world(world):
    for name, content in BEFORE.items():
        world.write(name, content)
    return world


def files(world):
    return {path.name: path.read_text() for path in world.workspace.iterdir()}


def test_a_call_is_shown_undone_and_redone(world, shell):
    ran = shell.bash(WRECK)
    assert ran.changes == WRECKED
    shown = shell.diff(ran.call_id)
    assert (shown.id, shown.session_id, shown.tool, shown.changes) == (ran.call_id, shell.id, "bash", WRECKED)
    assert "-before\n+after\n" in shown.diff
    assert b"diff --git a/old.txt b/old.txt\ndeleted file mode 100644\n" in shell.patch(ran.call_id)
    assert [one.id for one in shell.changes(limit=1)] == [ran.call_id]

    assert not shell.undo(ran.call_id, dry_run=True).done
    assert files(world) == AFTER
    undone = shell.undo(ran.call_id)
    assert undone.done and files(world) == BEFORE
    shell.undo(undone.changes.id)
    assert files(world) == AFTER


def test_with_no_id_a_session_means_its_own_changes_even_once_closed(world, shell):
    shell.bash(WRECK)
    shell.write_file("more.txt", "more")
    with Session("silent-worker") as other:
        other.write_file("others.txt", "theirs")
    shell.close()
    world.stop_daemon()

    assert [change.path for change in shell.diff().changes] == ["kept.txt", "more.txt", "new.txt", "old.txt"]
    shell.undo()
    assert files(world) == {**BEFORE, "others.txt": "theirs"}


def test_paths_narrow_an_undo(world, shell):
    shell.bash(WRECK)
    assert shell.diff(paths="old.txt").changes == WRECKED[2:]
    shell.undo(paths=[Path("old.txt"), world.workspace / "new.txt"])
    assert files(world) == {"old.txt": "old\n", "kept.txt": "after\n"}


def test_a_later_edit_is_not_lost_unless_forced(world, shell):
    shell.bash(WRECK)
    world.write("kept.txt", "mine\n")
    assert shell.undo(dry_run=True).conflicts == ["kept.txt"]
    with pytest.raises(palier.ReplayRefused) as refused:
        shell.undo()
    assert refused.value.replay.conflicts == ["kept.txt"] and str(refused.value)
    assert files(world) == {**AFTER, "kept.txt": "mine\n"}
    shell.undo(force=True)
    assert files(world) == BEFORE


def test_an_undo_that_fails_in_part_is_not_taken_for_a_success(world):
    world.write("big.txt", "x" * (6 << 20))
    world.sessions()
    # The next daemon can write no file of that size.
    limited = world.write(world.root / "limited", '#!/bin/bash\ntrap "" XFSZ; ulimit -f 4096; exec palier "$@"\n')
    limited.chmod(0o700)
    with Session(toml=SHELL, executable=limited) as session:
        session.bash("rm old.txt big.txt")
    world.stop_daemon()
    with pytest.raises(palier.ReplayIncomplete, match=r"big\.txt"):
        session.undo()
    assert files(world) == BEFORE


def test_a_session_that_changed_nothing_has_no_change_set(shell):
    with pytest.raises(palier.NotFound, match="changed nothing"):
        shell.diff()


def test_no_changes_are_an_empty_set_where_the_id_cannot_be_wrong(shell):
    nothing = shell.diff(empty_ok=True)
    assert (nothing.id, nothing.changes, nothing.diff, shell.patch(empty_ok=True)) == (shell.id, [], "", b"")
    assert shell.diff(shell.bash("true")).changes == []
    with pytest.raises(palier.NotFound):
        shell.diff("c0000000000000000", empty_ok=True)
    assert shell.diff(shell.bash(WRECK)).changes == WRECKED
    assert shell.diff(empty_ok=True).changes == WRECKED and shell.patch(empty_ok=True) == shell.patch()


def test_an_empty_selection_never_widens(world, shell):
    ran = shell.bash(WRECK)
    for call in [lambda: shell.undo(""), lambda: shell.undo(paths=[]), lambda: shell.apply(ran.preview_id)]:
        with pytest.raises(palier.InvalidRequest, match="empty"):
            call()
    with pytest.raises(palier.NotFound):
        shell.undo("c0000000000000000")
    assert files(world) == AFTER


def test_a_preview_is_applied_or_dropped(world):
    with Session("deployer") as session:
        dropped = session.bash("rm kept.txt", preview=True).preview_id
        session.drop(dropped)
        with pytest.raises(palier.PalierError):
            session.apply(dropped)

        tried = session.bash(WRECK, preview=True)
        assert tried.changes == WRECKED and files(world) == BEFORE
        assert session.diff(tried.preview_id).pending
        assert session.apply(tried.preview_id).done
    assert files(world) == AFTER


def test_a_callback_sees_the_effects_that_it_approves(world):
    seen = []
    with Session("deployer", on_approval=lambda request: seen.append(request) or True) as session:
        session.bash(WRECK, apply=session.bash(WRECK, preview=True).preview_id)
    (request,) = seen
    assert request.effects.changes == WRECKED and "│ +after" in str(request)
    assert files(world) == AFTER


def test_a_coroutine_shows_and_undoes(world):
    async def main():
        async with AsyncSession(toml=SHELL) as session:
            await session.bash(WRECK)
            assert (await session.diff()).changes == WRECKED
            await session.undo()

    asyncio.run(main())
    assert files(world) == BEFORE
