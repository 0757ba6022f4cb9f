"""The `portbook` command. Exit status: 0 passed, 1 the model has a fault, 2 the input is unusable.

Each command imports what it needs, so that help and a mistyped recipe do not wait for torch.
"""

import json
import locale
import os
import shlex
import signal
import sys
import zipfile
from contextlib import redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal, NamedTuple

import typer

from .core.findings import Findings, InputError, describe
from .core.keys import Recipe
from .core.recipe import DEMO, make_recipe, read_recipe, recipe_notes, refuse_unknown
from .core.text import decode, noting_code_pages, read_text
from .core.typed_yaml import key_name
from .core.verdict import SHOWN_NOTES
from .explain.answer import answer, language_of
from .explain.answer import explain as explain_log

if TYPE_CHECKING:
    from .workbook.report import Report

LOG_LIMIT_MB = 256
ALWAYS_SHOWN = (
    "baseline",
    "code-page",
    "untested-torch",
    "file-left-out",
    *SHOWN_NOTES,
    "reused",
    "no-checkpoint",
    "unused-key",
    "stock-forward",
    "spare-outputs",
    "own-host-code",
)
LOG_SUFFIXES = (".log", ".txt", ".out", ".err")
LOCALE_VARIABLES = ("LANGUAGE", "LC_ALL", "LC_MESSAGES", "LANG")  # The first that is set counts.
ARCHIVE_SUFFIXES = (".pt", ".pt2", ".pth", ".ts", ".torchscript")
app = typer.Typer(
    help="Port a PyTorch model to a Cambricon MLU, to CUDA from C++, or to int8 on a CPU.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)


class CommandLine(NamedTuple):
    arguments: list[str]  # For typer, with the program's name first.
    changes: dict[str, str | None]  # To the recipe's keys.


def take_parameters(words: list[str]) -> CommandLine:
    """Split off each `-p NAME VALUE`, since typer has no option that takes pairs and repeats."""
    line = CommandLine(arguments=[], changes={})
    remaining = iter(words)
    for word in remaining:
        if word not in ("-p", "--parameter"):
            line.arguments.append(word)
            continue
        name, text = next(remaining, None), next(remaining, None)
        if name is None or text is None:
            raise InputError("-p takes a name and a value.", "Write it as in: -p target cuda")
        line.changes[key_name(name)] = None if text in ("None", "null") else text
    return line


def open_recipe(path: Path | None, changes: dict[str, str | None]) -> Recipe:
    if path:
        refuse_unknown(changes)
        return read_recipe(path, **changes)
    if "model" in changes:
        return make_recipe({"import_paths": ["."]} | changes)
    return make_recipe(DEMO | changes)


def finish(findings: Findings, notes: bool = True, summary: str = "") -> None:
    for finding in findings.worst_first:
        if notes or finding.severity != "note" or finding.code in ALWAYS_SHOWN:
            print(describe(finding, full_path=True))
    if findings.accepted:
        summary += f"Accepted errors: {', '.join(findings.accepted)}\n"
    print(f"{summary}Verdict: {findings.verdict}")
    raise typer.Exit(1 if findings.errors else 0)


def refuse_parameters(changes: dict[str, str | None], what: str) -> None:
    if changes:
        message = f"-p {min(changes)} changes a recipe, and {what} reads none."
        raise InputError(message, "Leave it out.")


@app.command()
def run(
    context: typer.Context,
    recipe: Annotated[
        Path | None, typer.Argument(help="A YAML recipe. Without one, the built-in demo.")
    ] = None,
    out: Annotated[
        Path | None, typer.Option("--out", "-o", help="The run folder; runs/NAME by default.")
    ] = None,
    baseline: Annotated[
        Path | None, typer.Option(help="An earlier report.json. Fail if this run is worse.")
    ] = None,
    timeout: Annotated[
        int, typer.Option(min=1, help="The seconds that one notebook cell may take.")
    ] = 3600,
) -> None:
    """Run the five notebooks. Change any recipe key with -p NAME VALUE."""
    keys = open_recipe(recipe, context.obj)
    from .workbook import run_workbook
    from .workbook.driver import default_folder

    out = out or default_folder(keys, recipe)
    try:
        report = run_workbook(keys, out, baseline, timeout, recipe)
    except KeyboardInterrupt:
        print(f"Interrupted. Whatever {out} held is still there.", file=sys.stderr)
        raise
    finish_run(report, keys, out)


def finish_run(report: "Report", recipe: Recipe, out: Path) -> None:
    from .save.folder import read_manifest
    from .targets import target_for
    from .workbook.page import figures_of, next_command

    target, offline = target_for(recipe), out / "offline"
    lines = [report.title, *figures_of(report, target), f"Report: {out / 'report.html'}"]
    lines.append(f"Next: {next_command(target, report, read_manifest(offline), str(offline))}")
    finish(report.all, notes=False, summary="".join(f"{line}\n" for line in lines if line))


@app.command()
def measure(
    folder: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder for an MLU.")],
    outputs: Annotated[
        Path | None, typer.Argument(metavar="[OUT]", help="What `run_model run` wrote.")
    ] = None,
) -> None:
    """Write the evaluation samples for the board. With OUT, judge the board's outputs."""
    from .save.folder import read_manifest
    from .tasks.score import tables_of
    from .workbook.opening import open_saved

    saved = open_saved(folder)
    if not outputs:
        saved.board_inputs()
        print(f"Wrote {folder / 'board-inputs'}. On the board: run_model run board-inputs OUT")
        print(f"Then copy OUT here, and: portbook measure {shlex.quote(str(folder))} OUT")
        return
    verdict = saved.measure(outputs)
    print(*tables_of(read_manifest(saved.offline)["metrics"])[:2], sep="\n")
    finish(verdict.findings, notes=False, summary="".join(f"{line}\n" for line in verdict.lines))


@app.command()
def check(
    context: typer.Context,
    file: Annotated[Path, typer.Argument(help="A recipe, a TorchScript file or a .pt2 file.")],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the shape of report.json.")
    ] = False,
) -> None:
    """Find what will break on the device, without quantizing.

    Change any recipe key with -p NAME VALUE.
    """
    from .trace import check_archive
    from .workbook import check_recipe
    from .workbook.report import Report

    try:
        with redirect_stdout(sys.stderr):  # The user's model may print.
            if zipfile.is_zipfile(file) or file.suffix.lower() in ARCHIVE_SUFFIXES:
                refuse_parameters(context.obj, "checking an archive")
                report = Report({4: check_archive(file)})
            else:
                report = check_recipe(open_recipe(file, context.obj))
                report.findings[1] += recipe_notes(file)
    except InputError as error:
        if as_json:
            print(json.dumps(Report({1: Findings([error.finding])}).as_json(), indent=2))
        raise
    if not as_json:
        finish(report.all, summary=f"{report.title}\n" if report.title else "")
    print(json.dumps(report.as_json(), indent=2))
    raise typer.Exit(1 if report.all.errors else 0)


@app.command()
def repair(
    archive: Path,
    out: Annotated[Path, typer.Option("--out", "-o", help="The copy to write.")],
    device: Annotated[
        str, typer.Option(help="The device that a .pt2 copy names. TorchScript follows its input.")
    ] = "cuda",
    force: Annotated[bool, typer.Option("--force", help="Replace OUT, if it exists.")] = False,
) -> None:
    """Make a TorchScript or .pt2 file run on another device than it was traced on."""
    from .trace import repair_archive

    finish(repair_archive(archive, out, device, force), summary=f"Wrote {out}\n")


def read_log(argument: str) -> str:
    """Standard input, a file, or the argument itself if it is a message and names no file."""
    if argument == "-":
        data = sys.stdin.buffer.read(LOG_LIMIT_MB * 2**20)
        if not sys.stdin.isatty() and sys.stdin.buffer.read(1):
            raise InputError(f"The log is larger than {LOG_LIMIT_MB} MB.", "Pass its beginning.")
        return decode(data)
    names_file = os.path.exists(argument) or argument.lower().endswith(LOG_SUFFIXES)
    has_words = " " in argument or language_of(argument) == "zh"
    is_sentence = has_words and not Path(argument).suffix[1:].isalnum() and os.sep not in argument
    if not names_file and (is_sentence or explain_log(argument)):
        return argument
    return read_text(Path(argument), LOG_LIMIT_MB)


def locale_is_chinese() -> bool:
    names = [os.environ.get(variable) for variable in LOCALE_VARIABLES]
    name = next(filter(None, names), locale.setlocale(locale.LC_CTYPE))  # Windows sets none.
    return name.lower().startswith(("zh", "chinese"))


@app.command()
def explain(
    log: Annotated[
        str, typer.Argument(help="A text file, - for standard input, or the message in quotes.")
    ],
    language: Annotated[
        Literal["en", "zh"] | None,
        typer.Option(help="The answer's language; zh if the text or the locale is Chinese."),
    ] = None,
) -> None:
    """Name the first cause in an error log, or list what to check for a complaint."""
    with noting_code_pages() as notes:
        text = read_log(log)
    for note in notes:
        print(describe(note), file=sys.stderr)
    if not language and locale_is_chinese():
        language = "zh"
    print(answer(text, language or language_of(text)))


@app.command()
def init(folder: Path) -> None:
    """Copy the notebooks, the cases and the recipes into a folder of your own.

    Older copies move to replaced/ in that folder.
    """
    from .workbook.driver import copy_notebooks

    copied = copy_notebooks(folder)
    print(f"Copied {len(copied)} files. Open {folder / '01_load_model.ipynb'} in JupyterLab.")


def main() -> None:
    # So that a stopped run cleans up too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        arguments, changes = take_parameters(sys.argv)
        if arguments[1:2] in (["measure"], ["repair"], ["explain"], ["init"]):
            refuse_parameters(changes, arguments[1])
        app(arguments[1:], prog_name="portbook", obj=changes)
    except (InputError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)
