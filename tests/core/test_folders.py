"""portbook replaces only what it wrote, and only if that is unchanged; a kill loses nothing."""

import itertools
import os
import random
import sys
import threading

import pytest

from portbook.core.files import checksum
from portbook.core.findings import InputError
from portbook.core.folders import files_in, finish_replacing, replacing_folder, write_plan
from tests.helpers import contents

NAMES = ["a", "b", "sub/c", "sub/deep/d", "inner/e", "inner/f"]


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def texts(folder):
    return {name: (folder / name).read_text() for name in files_in(folder)}


def replace(folder, files, earlier, stay=()):
    """inner/ has a plan of its own, and `index` describes the other files."""
    inner = {name[6:]: value for name, value in earlier.items() if name.startswith("inner/")}
    outer = {name: value for name, value in earlier.items() if not name.startswith("inner/")}
    with replacing_folder(folder) as stage:
        write(stage, files)
        write_plan(stage / "inner", inner)
        write_plan(stage, outer, stay, last=["index"])


def scene(folder, seed):
    """Files of portbook's, some of them edited, beside the user's own."""
    dice = random.Random(seed)
    write(folder, {name: f"old {name}" for name in [*dice.sample(NAMES, 4), "index"]})
    earlier = {name: checksum(folder / name) for name in files_in(folder)}
    users = {name: f"the user's {name}" for name in dice.sample(NAMES, 3)}
    write(folder, users)
    return {name: f"new {name}" for name in [*dice.sample(NAMES, 4), "index"]}, earlier, users


def is_kept(folder, text):
    return list(contents(folder).values()).count(text.encode()) == 1


@pytest.mark.parametrize("seed", range(20))
def test_only_the_users_files_that_are_in_the_way_are_moved(tmp_path, seed, capsys):
    new, earlier, users = scene(tmp_path, seed)
    replace(tmp_path, new, earlier)
    in_the_way = users.keys() & {*new, *earlier}
    assert texts(tmp_path) == new | {name: users[name] for name in users.keys() - in_the_way}
    moved = [text.decode() for path, text in contents(tmp_path).items() if "replaced" in path.parts]
    assert sorted(moved) == sorted(users[name] for name in in_the_way)
    said = capsys.readouterr().err
    assert all(name.removeprefix("inner/") in said for name in in_the_way)


def killed_at(moment, work):
    """Work in a child that dies before its `moment`-th change of a file. False if it ends."""
    if not (child := os.fork()):
        changes = itertools.count()

        def die(event, args):
            is_change = event in ("os.rename", "os.remove", "os.rmdir", "os.mkdir", "open")
            if is_change and next(changes) == moment:
                os._exit(9)

        try:
            sys.addaudithook(die)
            work()
            os._exit(0)
        finally:
            os._exit(1)
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    assert status in (0, 9)
    return bool(status)


@pytest.mark.parametrize("seed", range(2))
def test_a_kill_at_any_moment_loses_nothing_and_mixes_nothing(tmp_path, seed):
    for moment in itertools.count():
        folder = tmp_path / str(moment)
        new, earlier, users = scene(folder, seed)
        before = texts(folder)
        was_killed = killed_at(moment, lambda: replace(folder, new, earlier))  # noqa: B023
        assert all(is_kept(folder, text) for text in users.values())
        if (now := texts(folder)).get("index"):
            age = now["index"].split()[0]
            assert all(text.startswith((age, "the user's")) for text in now.values())
        killed_at(moment // 2, lambda: finish_replacing(folder))  # noqa: B023
        finish_replacing(folder)
        assert texts(folder) == before or texts(folder).items() >= new.items()
        assert all(is_kept(folder, text) for text in users.values())
        if not was_killed:
            break
    assert moment > 30


def test_a_block_that_fails_changes_nothing_and_leaves_no_new_folder(tmp_path):
    with pytest.raises(OSError), replacing_folder(tmp_path / "a/b"):
        raise OSError("No space left on device")
    assert list(tmp_path.iterdir()) == []
    write(tmp_path, {"a": "old"})
    with pytest.raises(KeyboardInterrupt), replacing_folder(tmp_path) as stage:
        write(stage, {"a": "half"})
        raise KeyboardInterrupt
    assert contents(tmp_path) == {tmp_path / "a": b"old"}


def test_each_replacement_has_its_own_number_and_what_stays_is_not_touched(tmp_path):
    for text in ("first", "second"):
        write(tmp_path, {"a": text, "b": "mine"})
        replace(tmp_path, {"a": "ours", "b": "ours"}, {}, stay=["b"])
    assert texts(tmp_path) == {"a": "ours", "b": "mine"}
    assert texts(tmp_path / "replaced") == {"1/a": "first", "2/a": "second"}


def test_a_link_or_a_folder_in_the_way_is_moved_and_nothing_outside_is_removed(tmp_path):
    write(tmp_path, {"outside": "mine", "out/b/notes": "mine too"})
    (tmp_path / "out/a").symlink_to(tmp_path / "outside")
    earlier = dict.fromkeys(
        ["a", "../outside", str(tmp_path / "outside")], checksum(tmp_path / "outside")
    )
    replace(tmp_path / "out", {"a": "new", "b": "new"}, earlier)
    assert texts(tmp_path / "out/replaced/1") == {"a": "mine", "b/notes": "mine too"}
    assert (tmp_path / "outside").read_text() == "mine"


def test_two_writers_take_turns(tmp_path):
    second = threading.Thread(target=replace, args=(tmp_path, {"a": "second"}, {}))
    with replacing_folder(tmp_path) as stage:
        second.start()
        second.join(0.3)
        assert second.is_alive()
        write_plan(stage, {})
    second.join()
    assert texts(tmp_path) == {"a": "second"}


def test_a_file_is_no_folder(tmp_path):
    write(tmp_path, {"a": "mine"})
    with pytest.raises(InputError, match="is a file"):
        replace(tmp_path / "a/b", {}, {})
