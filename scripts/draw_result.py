"""Draw the README's picture: ResNet-18's accuracy at each level of cost. It needs PORTBOOK_DATA."""

import os
from pathlib import Path

import matplotlib.pyplot as plt

from portbook import Job

photos = Path(os.environ["PORTBOOK_DATA"], "imagenet")
job = Job.from_recipe(
    {"model": "timm:resnet18.a1_in1k", "task": "classification", "input_shape": [1, 3, 224, 224]},
    calibration=photos / "calibration",
    evaluation=photos / "evaluation",
    mean=[0.485, 0.456, 0.406],
    std=[0.229, 0.224, 0.225],
    tolerance=0,  # No level passes, so all are tried.
    int16_work=0,
)
levels = job.quantization.levels
print(*levels, sep="\n")

figure, axes = plt.subplots(figsize=(7, 3.2), layout="constrained")
for level in levels:
    is_plain = "min-max" in level.name
    x, y = 100 * level.extra_traffic, 100 * level.figure
    colour = "#dd6b20" if is_plain else "#2b6cb0"
    axes.errorbar(x, y, yerr=100 * level.uncertainty, fmt="o", color=colour, capsize=3)
    text = f"{y:.1f}%: the vendor's plain min-max" if is_plain else f"{y:.1f}%"
    offset = (8, -3) if is_plain else (-14, -20)
    axes.annotate(text, (x, y), xytext=offset, textcoords="offset points", color=colour)
axes.text(0.5, 0.7, "portbook, at each level of cost", color="#2b6cb0", transform=axes.transAxes)
axes.set(title="ResNet-18 in int8 on an MLU220 (simulated, 500 ImageNet photos)", xmargin=0.12)
axes.set(xlabel="memory traffic added, % (counted)", ylabel="same answer as in float, %")
axes.set_ylim(top=100)
axes.spines[["top", "right"]].set_visible(False)
figure.savefig(Path(__file__).parents[1] / "docs/result.png", dpi=110)
