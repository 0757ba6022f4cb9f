import pytest

from portbook.core.findings import InputError
from portbook.load.code import find_callable


@pytest.mark.parametrize("module", ["..blocks", "my_net.blocks", ".near"])
def test_a_file_imports_from_its_package_and_edits_count(tmp_path, module):
    (folder := tmp_path / "src/my_net/models").mkdir(parents=True)
    (folder / "net.py").write_text(f"from {module} import WIDTH")
    (folder / "near.py").write_text("from ..blocks import *")
    for package in (folder, folder.parent):
        (package / "__init__.py").touch()
    for width in (1, 22):
        (folder.parent / "blocks.py").write_text(f"WIDTH = {width}")
        assert find_callable(f"{folder}/net.py:WIDTH") == width


def test_a_missing_file_says_where_paths_count_from(tmp_path):
    (tmp_path / "m.py").write_text("open('configs/none.yaml')")
    with pytest.raises(InputError, match="relative to the current folder"):
        find_callable(f"{tmp_path}/m.py:build")
