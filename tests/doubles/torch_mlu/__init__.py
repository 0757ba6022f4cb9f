"""A TEST DOUBLE of the legacy torch_mlu: it logs calls and computes on the CPU.

It proves nothing about a card. Where the evidence leaves a doubt, it takes the strict side: a
stored operand becomes an input, and float32 beside half precision fails. It has no int64.

DOUBLE_LOG names the log. DOUBLE_MOOD may hold: card, broken=LAYER, split, crash,
abort, silent, refuse=OPERATOR and split_at=OPERATOR.
"""

import os

MOOD = dict(word.partition("=")[::2] for word in os.environ.get("DOUBLE_MOOD", "").split())


def log(*words):
    with open(os.environ["DOUBLE_LOG"], "a") as file:
        file.write(" ".join(map(str, words)) + "\n")
