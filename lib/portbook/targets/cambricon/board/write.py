"""Add board/ to a bundle: the ordinary sources, this model's constants, and its test vectors."""

import shutil
from pathlib import Path
from typing import Any

from ....save.parts import Parts
from ....save.templates import TEMPLATES
from .answers import least_score, write_answers
from .constants import config_source, cpp_text, decoder_for
from .vectors import write_vectors

PROJECT = Path(__file__).with_name("project")
OWN_DECODE = "board/src/own_decode.cpp"  # The user's to fill in.


def write_board(folder: Path, manifest: dict[str, Any], parts: Parts) -> None:
    """Write board/.

    `folder` holds the bundle's samples.pth already. `manifest` needs no checksums yet.
    """
    board = folder / "board"
    # File by file, since copytree would keep the permissions of a read-only installation.
    for source in filter(Path.is_file, PROJECT.rglob("*")):
        copy = board / source.relative_to(PROJECT)
        copy.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, copy)
    vectors = write_vectors(board / "vectors", folder / "samples.pth", parts)
    decoder, chip = decoder_for(manifest, parts), manifest["chip"]
    has_work = decoder.why_floats and (parts.task.decode or manifest["host_code"])
    is_by_item = chip["batch_size"] == chip["copies"]
    answers = write_answers(board / "vectors", parts, manifest) if has_work and is_by_item else []
    constants = config_source(manifest, decoder, vectors, answers, least_score(parts))
    (board / "src/model_config.cpp").write_text(constants, encoding="utf-8")
    template = TEMPLATES.get_template("targets/cambricon/board/own_decode.cpp.jinja")
    own_decode = template.render(manifest=manifest, decoder=decoder, text=cpp_text)
    (folder / OWN_DECODE).write_text(own_decode, encoding="utf-8")
