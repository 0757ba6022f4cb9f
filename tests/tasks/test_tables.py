import pytest

from portbook.core.findings import InputError
from portbook.tasks.labels.classes import read_classes, read_table


def table(folder, rows, names=None):
    (folder / "labels.csv").write_text(rows)
    if names:
        (folder / "classes.txt").write_text(names)
    return read_table(folder / "labels.csv")


@pytest.mark.parametrize(
    "content",
    [
        b"a.jpg,3\n\xe7\x8c\xab b.jpg,10\n",
        "\ufeffFile;Label\r\na.jpg;3\r\n;\r\n猫 b.jpg;10\r\n".encode(),
        "My labels\n\nlabel\tfile\n3\ta.jpg\n10.0\t猫 b.jpg\n".encode("utf-16"),
        '文件,标签\na.jpg, 3\n"猫 b.jpg",10'.encode("gbk"),
        "a.jpg 3\n猫 b.jpg 1.000e+01\n".encode(),
    ],
)
def test_label_tables_as_people_save_them(tmp_path, content):
    (tmp_path / "labels.csv").write_bytes(content)
    assert read_table(tmp_path / "labels.csv") == [("a.jpg", 3), ("猫 b.jpg", 10)]


NAMED = [
    "a.jpg,dog\nb.jpg,dog\nc.jpg,sea_lion\n",
    "file;label\na.jpg;Dog\nb.jpg;dog\nc.jpg;Sea Lion\n",
    ",file,label\n0,a.jpg,dog\n1,b.jpg,dog\n2,c.jpg,sea lion\n",
    "id,species,file\n1,dog,a.jpg\n2,dog,b.jpg\n3,sea lion,c.jpg\n",
    "0,a.jpg,dog\n1,b.jpg,dog\n2,c.jpg,sea lion\n",
    "filename,width,height,class\na.jpg,4,4,dog\nb.jpg,4,4,dog\nc.jpg,4,4,sea lion\n",
]


@pytest.mark.parametrize("rows", NAMED)
def test_names_are_numbered_by_the_class_list(tmp_path, rows):
    assert table(tmp_path, rows, "\ufeffsea lion\r\ncat\r\ndog \r\n\r\n") == [
        ("a.jpg", 2),
        ("b.jpg", 2),
        ("c.jpg", 0),
    ]


@pytest.mark.parametrize("rows", NAMED)
def test_without_the_list_no_other_column_passes_for_the_labels(tmp_path, rows):
    with pytest.raises(InputError, match="classes.txt beside the table"):
        table(tmp_path, rows)


@pytest.mark.parametrize("names", [None, "sea lion\ncat\ndog", "another\nlist"])
@pytest.mark.parametrize(
    "rows",
    [
        "file,class_name,idx\na.jpg,dog,2\nb.jpg,dog,2\nc.jpg,sea lion,0\n",
        ",file,label\n0,a.jpg,2\n1,b.jpg,2\n2,c.jpg,0\n",
        "2,a.jpg,val\n2,b.jpg,val\n0,c.jpg,val\n",
        "labelled_image,y\na.jpg,2\nb.jpg,2\nc.jpg,0\n",
    ],
)
def test_numbers_beside_other_columns(tmp_path, rows, names):
    assert table(tmp_path, rows, names) == [("a.jpg", 2), ("b.jpg", 2), ("c.jpg", 0)]


def test_characters_as_classes(tmp_path):
    assert table(tmp_path, "x.png,7\ny.png,a\nz.png,A", "A\na\n7") == [
        ("x.png", 2),
        ("y.png", 1),
        ("z.png", 0),
    ]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a.jpg,dgo\nb.jpg,dog", "line 1: 'dgo' is not in classes.txt.\nFix: The nearest: dog"),
        ("a.jpg,dog\nb.jpg,crane", r"line 2: classes.txt lists 'crane' as the classes \[0, 2\]"),
    ],
)
def test_a_name_that_gives_no_one_number_is_refused(tmp_path, rows, cause):
    with pytest.raises(InputError, match=cause):
        table(tmp_path, rows, "crane\ndog\ncrane")


def test_subfolders_for_some_of_the_classes(tmp_path):
    for name in ("cat", "dog"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "1.png").touch()
    (tmp_path / "classes.txt").write_text("dog\ncow\ncat\n")
    assert read_classes(tmp_path) == [("cat/1.png", 2), ("dog/1.png", 0)]
