"""Train the OCR case's recogniser on rendered words, in a few minutes."""

import torch
from safetensors.torch import save_file
from torch import Tensor, nn
from training import CASES, train

from portbook import Recipe
from portbook.models import drawings, recogniser
from portbook.preprocessing.images import preprocess

torch.manual_seed(0)
model = recogniser.Recogniser()
recipe = Recipe(model="recogniser", input_shape=[1, 3, 32, 160], resize="pad")


def loss_of(seeds: range) -> Tensor:
    lines = [line for seed in seeds for line in drawings.lines_of(seed)]
    scores = model(torch.cat([preprocess(image, recipe) for image, _ in lines]))
    classes = [1 + recogniser.CHARACTERS.index(letter) for _, text in lines for letter in text]
    return nn.functional.ctc_loss(
        scores.log_softmax(2).transpose(0, 1),
        torch.tensor(classes),
        input_lengths=[scores.shape[1]] * len(lines),
        target_lengths=[len(text) for _, text in lines],
    )


train(model, loss_of, steps=1800, batch=6, rate=6e-3)
save_file(model.state_dict(), CASES / "recogniser.safetensors")
