from dataclasses import replace

import pytest
import torch

from portbook.core.findings import Finding, Findings, InputError
from portbook.core.samples import Samples
from portbook.core.table import Table
from portbook.tasks.boxes import candidates, map50
from portbook.tasks.compare import compare


def test_top1_agreement_and_uncertainty():
    samples = Samples.of((torch.eye(4)[None, i % 4],) for i in range(20))
    labelled = Samples(**vars(samples) | {"labels": lambda name: int(name) % 4})
    score = compare(
        lambda x: x,
        lambda x: (x[0] * torch.tensor([1, 1, 1, -1.0]),),
        labelled,
        "classification",
        join=True,
    )
    assert (score.original, score.ported, score.agreement) == (1, 0.75, 0.75)
    assert score.uncertainty == pytest.approx((0.75 * 0.25 / 19) ** 0.5)
    assert int(score.worst_first[0]) % 4 == 3 and not score.passes(0.2, 0) and score.passes(0.25, 0)


def test_mask_iou_and_sqnr():
    samples = Samples.of([(torch.tensor([[[[0.9, 0.9], [0.6, 0.1]]]]),)])
    assert compare(
        lambda x: x, lambda x: (x[0] * 0.7,), samples, "segmentation"
    ).ported == pytest.approx(2 / 3)
    assert compare(lambda x: x, lambda x: (x[0] * 0.9,), samples, "tensor").ported == pytest.approx(
        20, abs=1e-3
    )


def test_map50_ranks_boxes_by_score():
    truth = torch.tensor([[0, 0, 10, 10, 1, 0.0]])
    found = torch.tensor([[50, 50, 60, 60, 0.9, 0], [1, 0, 10, 10, 0.8, 0]])
    assert map50([found], [truth], [[0]]) == [pytest.approx(0.5)]


def test_detection_layouts_give_the_same_boxes():
    rows = torch.tensor([[[20, 30, 10, 4, 0.5, 0.8, 0.2]]]).repeat(1, 9, 1)
    corners, scores = candidates([rows])
    assert corners[0, 0].tolist() == [15, 28, 25, 32] and scores[0, 0].tolist() == pytest.approx(
        [0.4, 0.1]
    )
    for outputs in (
        [corners, scores],
        [scores, corners],
        [torch.cat([rows[..., :4], scores], 2).mT],
    ):
        assert all(map(torch.equal, candidates(outputs), (corners, scores)))


def test_users_text_stays_text_in_html():
    finding = Finding("code", "error", "<b>{0}</b>", "<i>", module="<script>")
    for html in (Findings([finding])._repr_html_(), Table(["<i>"], [["<script>"]])._repr_html_()):
        assert "&lt;script&gt;" in html and "<i>" not in html


@pytest.mark.parametrize("shape", [(1, 1), (1,), ()])
@pytest.mark.parametrize("ending", [torch.clone, torch.sigmoid, lambda x: x > 0])
def test_one_score_is_a_logit_or_a_probability_for_all_samples_alike(shape, ending):
    logits = [0.2, 0.4, 0.9, -3.0, 2.0]  # The first three could pass for probabilities.
    samples = replace(
        Samples.of((torch.full(shape, x),) for x in logits), labels=lambda name: int(name != "3")
    )
    score = compare(
        lambda x: (ending(x[0]),), lambda x: (ending(x[0] - 0.3),), samples, "classification"
    )
    assert (score.original, score.ported) == (1, 0.8)


def test_no_sample_to_judge_by():
    with pytest.raises(InputError, match="No evaluation sample has the shape"):
        compare(tuple, tuple, Samples.of([(torch.ones(1),)]).only([]), "tensor")


def test_every_row_counts_when_a_model_gives_several_for_each_item():
    samples = Samples.of((torch.ones(1, 4),) for _ in range(3))
    wrong_last = torch.tensor([1, 1, 1, 0.0])
    score = compare(
        lambda x: (x[0].flatten(),),
        lambda x: ((x[0] * wrong_last).flatten(),),
        samples,
        "tensor",
        join=True,
    )
    assert score.ported == pytest.approx(6.02, abs=0.01)
