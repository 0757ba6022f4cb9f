"""Write docs/errors.md and docs/errors.zh.md from the data that `portbook explain` reads."""

import re
from pathlib import Path

from portbook.core.files import write_text
from portbook.explain.entries import Entry, Language, topics

DOCS = Path(__file__).resolve().parents[1] / "docs"
PAGES: dict[Language, str] = {"en": "errors.md", "zh": "errors.zh.md"}
ORDER = (
    "complaints cambricon cnrt bundle mlu370 checkpoints versions running tracing libtorch"
    " onnx_export onnx_runtime int8"
).split()
NOTICE = "<!-- Written by scripts/write_errors_pages.py from lib/portbook/explain/topics/. -->"
OPENING = {
    "en": """\
# Start from your error message

[中文](errors.zh.md)

```
portbook explain error.log
portbook explain -                    # paste the log, then press Ctrl-D
portbook explain "detects nothing"
```

`explain` picks the first cause, which is seldom the last line. A message that only says which part
failed yields to a more exact one, and a line that good runs print too is a warning. It answers in
Chinese if the text or the locale is Chinese; `--language en` or `zh` decides that by hand. In
Python, `portbook.check.explain(log, language=None)` goes by the text alone.

On 163 messages from public threads that had not been used to write it, the answer was right for
65%, wrong for 8%, and missing for 27% (model-labelled excerpts, in three rounds, each scored before
its misses were added). Public threads with Cambricon messages are too few to measure.

Each entry below shows one wording; those of other library versions are recognised too. We have no
Cambricon card or SDK. What is said of them is known from the vendor's headers, source and manuals
or from users' logs, unless it is marked (inferred), and none of those fixes has run on a card.
The notebooks show three failures in full: [OCR](../notebooks/cases/ocr_dbnet.ipynb),
[YOLOv5](../notebooks/cases/yolov5.ipynb) and [ALBEF](../notebooks/cases/albef.ipynb).""",
    "zh": """\
# 从报错信息查起

[English](errors.md)

```
portbook explain error.log
portbook explain -                    # 粘贴日志，然后按 Ctrl-D
portbook explain "检测不到目标"
```

`explain` 会找出最先出现的原因，它往往不在最后一行。笼统的报错会让位于更具体的报错；\
正常运行时也会打印的内容只算警告。文本或系统语言是中文时，它用中文回答；\
也可以用 `--language zh` 或 `en` 指定。在 Python 中，\
`portbook.check.explain(log, language=None)` 只根据文本判断。

我们用编写时没有参考过的 163 条公开帖子里的报错做了测试：65% 答对，8% 答成了别的原因，27% 没有识别\
（由模型标注；共三轮，每轮先计分，再补上漏掉的条目）。公开帖子里寒武纪的报错太少，无法统计。

下面每一条只列出一种写法，其他版本的写法同样能识别。我们没有寒武纪的板卡和 SDK。\
有关它们的说法，标有“（推断）”的没有来源可以证实，其余都出自厂商的头文件、源码、手册或用户的日志；\
这些解决办法都没有在板卡上验证过。三个完整的案例见 [OCR](../notebooks/cases/ocr_dbnet.ipynb)、\
[YOLOv5](../notebooks/cases/yolov5.ipynb) 和 [ALBEF](../notebooks/cases/albef.ipynb)。""",
}
FIX = {"en": "**Fix:** ", "zh": "**解决办法**："}


def page(language: Language) -> str:
    listed = [topics()[name] for name in sorted(topics(), key=ORDER.index)]
    titles = [topic.title[language] for topic in listed]
    parts = [NOTICE, OPENING[language]]
    parts.append("\n".join(f"- [{title}](#{anchor(title)})" for title in titles))
    for title, topic in zip(titles, listed, strict=True):
        parts.append(f"## {title}")
        by_cause: dict[str, list[Entry]] = {}
        for entry in topic.entries:
            by_cause.setdefault(entry.advice[language].cause, []).append(entry)
        parts += [section(same, language) for same in by_cause.values()]
    return "\n\n".join(parts) + "\n"


def section(same: list[Entry], language: Language) -> str:
    """One cause, with the messages of all the entries that share it."""
    advice = same[0].advice[language]
    messages = [entry.example[language] for entry in same]
    messages += [f"{number} CNRT_RET_ERR_{name}" for number, name in same[0].returns.items()]
    if len(advice.steps) == 1:
        fix = FIX[language] + prose(advice.steps[0])
    else:
        fix = "\n".join(f"{n}. {prose(step)}" for n, step in enumerate(advice.steps, 1))
    quoted = "\n".join(["```text", *messages, "```"])
    return "\n\n".join([f"### `{same[0].code}`", quoted, prose(advice.cause), fix])


def prose(text: str) -> str:
    """Escape what Markdown would take for markup, outside of code spans."""
    return re.sub(r"`[^`]*`|([*<$~]|(?<!\w)_)", lambda m: f"\\{m[1]}" if m[1] else m[0], text)


def anchor(title: str) -> str:
    return re.sub(r"[^\w -]", "", title.lower()).replace(" ", "-")


if __name__ == "__main__":
    for language, name in PAGES.items():
        write_text(DOCS / name, page(language))
