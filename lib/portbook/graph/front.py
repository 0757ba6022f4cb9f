"""A model in two parts, for when what follows a cut cannot be captured.

The front stops once the cut's modules have run. The rest is the user's own forward, in which those
modules return what the chip gave.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

from torch import nn

from ..core.findings import InputError, nearest
from ..core.running.calling import Reached
from ..core.samples import batch_size, stack
from ..core.tensors import (
    SAME,
    Tensors,
    flatten,
    fresh_copy,
    nested_like,
    nested_outputs,
    output_names,
    relative_error,
    run_copy,
    run_model,
    shapes_only,
)
from ..tasks.task import Answers, Task


@dataclass
class Collector:
    """Hooks that gather what some modules return, and end forward after `calls` of them."""

    calls: int | None = None
    returned: list[tuple[str, object]] = field(default_factory=list)

    def attached(self, model: nn.Module, names: Sequence[str]) -> nn.Module:
        model = fresh_copy(model)
        model.register_forward_pre_hook(self.start)
        for name in names:
            model.get_submodule(name).register_forward_hook(partial(self.collect, name))
        return model

    def start(self, model: nn.Module, args: object) -> None:
        self.returned = []

    def collect(self, name: str, module: nn.Module, args: object, output: object) -> None:
        # Copies, since forward may go on to change them in place.
        self.returned.append((name, nested_like(output, [x.clone() for x in flatten(output)])))
        if len(self.returned) == self.calls:
            returned, self.returned = self.returned, []
            raise Reached(flatten([output for _, output in returned]))


@dataclass
class Split:
    front: nn.Module  # Returns the cut modules' tensors.
    whole: nn.Module
    names: Sequence[str]
    example: Tensors  # Stands for every input, since the rest may read only its shape.
    returned: list[tuple[str, object]]  # By each call of a cut module, without the values.

    @property
    def output_names(self) -> list[str]:
        calls = [name for name, _ in self.returned]
        by_call = {}
        for index, (name, output) in enumerate(self.returned):
            if calls.count(name) > 1:
                name = f"{name}.call{calls[:index].count(name)}"
            by_call[name] = output
        return output_names(by_call)

    def rest(self, tensors: Tensors) -> object:
        """What the model returns if its front gives these."""
        shapes = [output for _, output in self.returned]
        given = iter(nested_like(shapes, [x.detach().clone() for x in tensors]))
        model = fresh_copy(self.whole)
        for name in self.names:
            model.get_submodule(name).register_forward_hook(lambda *_: next(given))
        copies = 1
        if batch_size(self.example):  # The front may have run on a larger batch.
            copies = tensors[0].numel() // max(1, flatten(shapes)[0].numel())
        return nested_outputs(model, stack([self.example] * max(1, copies)))

    def is_complete(self, samples: Sequence[Tensors]) -> bool:
        """Whether the rest needs nothing of a sample but what the front returns."""
        for sample in samples:
            try:
                finished = flatten(self.rest(run_copy(self.front, sample)))
            except (RuntimeError, StopIteration):  # The modules ran a different number of times.
                return False
            if relative_error(run_copy(self.whole, sample), finished) > SAME:
                return False
        return True

    def task_for_front(self, task: Task, samples: Iterable[Tensors]) -> Task:
        """The same task and answers, from the front's outputs."""

        def decode(tensors: Tensors) -> Answers:
            return Answers(task.answers(flatten(self.rest(tensors))))

        for_front = replace(task, decode=decode, output_names=self.output_names, reads=())
        if metric := task.own_metric:
            whole = metric._replace(entry=lambda tensors: metric.entry(flatten(self.rest(tensors))))
            for_front = replace(for_front, own_metric=whole)
        # Else the model has outputs beside its answers, which the front's SQNR must cover.
        if len(task.reads) == len(task.output_names):
            outputs = (run_copy(self.front, sample) for sample in samples)
            for_front = replace(for_front, reads=for_front.decoded_outputs(outputs))
        return for_front


def split_at(model: nn.Module, names: Sequence[str], example: Tensors) -> Split:
    known = dict(model.named_modules(remove_duplicate=False))
    counter = Collector()
    run_model(counter.attached(model, [name for name in names if name in known]), example)
    with_tensors = {name for name, output in counter.returned if flatten(output)}
    for name in names:
        if not name or name not in with_tensors:
            message = f"cut names {name!r}, which is no module that the model runs."
            raise InputError(message, nearest(name, known.keys() - {name}))
    front = Collector(len(counter.returned)).attached(model, names)
    return Split(front, model, names, example, shapes_only(counter.returned))


def fewest_names(model: nn.Module, names: Sequence[str], samples: list[Tensors]) -> list[str]:
    """Those of these modules whose outputs the rest needs. Empty if all of them are not enough."""

    def is_enough(some_names: Sequence[str]) -> bool:
        return bool(some_names) and split_at(model, some_names, samples[0]).is_complete(samples[1:])

    if not is_enough(names):
        return []
    for name in list(names):
        if is_enough(others := [other for other in names if other != name]):
            names = others
    return list(names)
