import os

import pytest

from mulligan.common.runner import saving, trees


def make(root, *names):
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(name)


def names(root):
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if not path.is_dir())


@pytest.mark.parametrize(
    ("patterns", "left"),
    [
        (["*.lock"], ["d/e/part-2", "d/part-1", "part-0"]),
        (["d/part-*"], [".lock", "d/b.lock", "d/e/part-2", "part-0"]),
        (["./part-?", "e/"], [".lock", "d/b.lock", "d/part-1"]),
        (["*"], []),
    ],
)
def test_snapshot_patterns(tmp_path, patterns, left):
    make(tmp_path / "scratch", ".lock", "part-0", "d/b.lock", "d/part-1", "d/e/part-2")
    trees.remove_matching(str(tmp_path / "scratch"), patterns)
    assert names(tmp_path / "scratch") == left
    assert (tmp_path / "scratch").is_dir()


def test_a_failed_save_keeps_the_last_copy_and_the_original(tmp_path):
    holder, folder = tmp_path / "job", tmp_path / "saved"
    make(holder, "scratch/first")
    saving.save_to_folder(str(holder), str(folder), 10**6)
    (holder / "scratch/large").write_bytes(os.urandom(2 * 10**6))
    with pytest.raises(OSError, match="over the site's limit"):
        saving.save_to_folder(str(holder), str(folder), 10**6)
    assert names(holder / "scratch") == ["first", "large"]
    saving.restore_from_folder(str(holder), str(folder))
    assert names(holder / "scratch") == ["first"]
    assert saving.save_to_folder(str(holder), str(folder), 10**6) == f"{folder}/2/scratch"
    assert os.listdir(folder) == ["2"]


def test_a_link_in_place_of_the_saved_folder_is_refused(tmp_path):
    make(tmp_path, "job/scratch/mine", "elsewhere/1/scratch/planted")
    (tmp_path / "saved").symlink_to(tmp_path / "elsewhere")
    with pytest.raises(OSError, match="another user"):
        saving.restore_from_folder(str(tmp_path / "job"), str(tmp_path / "saved"))
    with pytest.raises(OSError, match="another user"):
        saving.save_to_folder(str(tmp_path / "job"), str(tmp_path / "saved"), 10**6)
    assert names(tmp_path / "elsewhere") == ["1/scratch/planted"]


def test_hard_links_and_holes_count_once_towards_the_size(tmp_path):
    (tmp_path / "a").write_bytes(os.urandom(1 << 20))
    os.link(tmp_path / "a", tmp_path / "b")
    with open(tmp_path / "sparse", "wb") as file:
        file.truncate(1 << 30)
    assert 1 << 20 <= trees.size_of(str(tmp_path)) < 1.1 * (1 << 20)
