"""Find the model's weights inside whatever a training script saved."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple, TypeGuard

from torch import Tensor

from ..core.findings import InputError
from .pickles import Inert, as_tensor

MAX_DEPTH = 32
MAX_TENSORS = 200_000
WRAPPERS = re.compile(
    r"(?<![^.])(module|_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\."
)
AVERAGED = re.compile(r"(?<![a-z])ema|ema(?![a-z])|swa|averaged", re.IGNORECASE)


def tensors_in(saved: object) -> Iterator[tuple[str, Tensor]]:
    """Every tensor with its dotted path.

    Inside a pickled module, the paths are its state dict's.
    """
    # Trainers and configs point at one another, and every path through them would take for ever.
    # Only a holder of weights is read again under another name, since a model may use one block
    # twice.
    closed: set[int] = set()

    def search(value: object, path: str, depth: int) -> Iterator[tuple[str, Tensor]]:
        if (tensor := as_tensor(value)) is not None:
            yield path[:-1], tensor
        elif id(value) not in closed and depth <= MAX_DEPTH:
            closed.add(id(value))
            found: list[tuple[str, Tensor]] = []
            for key, part in parts_of(value):
                found += search(part, f"{path}{key}.", depth + 1)
            if found and (not isinstance(value, Inert) or is_module(value)):
                closed.remove(id(value))
            if len(found) > MAX_TENSORS:
                message = f"The checkpoint has over {MAX_TENSORS:,} tensors."
                raise InputError(message, "Save model.state_dict() alone.")
            yield from found

    return search(saved, "", 0)


def is_module(value: object) -> TypeGuard[Inert]:
    """Whether it is the inert copy of a pickled nn.Module."""
    return isinstance(value, Inert) and "_modules" in vars(value)


def parts_of(value: object) -> Iterable[tuple[object, object]]:
    """What a value holds, each with its key."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, list | tuple):
        return enumerate(value)
    if not isinstance(value, Inert):
        return ()
    held = vars(value)
    if not is_module(value):
        return [*value.entries.items(), *enumerate(value.elements), *held.items()]
    parts = {**held["_parameters"], **held["_buffers"], **held["_modules"]}
    unsaved = held.get("_non_persistent_buffers_set", ())
    return [(key, part) for key, part in parts.items() if key not in unsaved]


@dataclass
class Match:
    """The checkpoint's entries under one prefix, renamed for the model."""

    prefix: str
    weights: dict[str, Tensor]
    rivals: list[str]  # Other prefixes that fit as well, and hold other values.
    elsewhere: dict[str, Tensor]  # Entries outside the prefix.
    is_averaged: bool = False
    is_named: bool = False  # By the recipe's weights_key, which says that the rest is not needed.
    class_argument: str | None = None  # As in `load_weights`.


class Renaming(NamedTuple):
    """From the checkpoint's names to the model's."""

    dropped: str  # The prefix to take off.
    added: str  # The one to put on.


def splits(name: str) -> Iterator[tuple[str, str]]:
    """Each way to part a dotted name into a prefix and an ending, the shortest prefix first."""
    yield "", name
    for dot in re.finditer(r"\.", name):
        yield name[: dot.end()], name[dot.end() :]


def unwrapped(name: str) -> str:
    return WRAPPERS.sub("", name)


def vote(
    saved: dict[str, Tensor], wanted: Mapping[str, Tensor], key: str | None
) -> Counter[Renaming]:
    """A tensor votes for each renaming that gives it a wanted name; twice if its shape fits too."""
    endings = defaultdict(list)
    for name, tensor in wanted.items():
        for added, ending in list(splits(name))[:2]:  # At most one level is added.
            endings[ending].append((added, getattr(tensor, "shape", None)))
    votes: Counter[Renaming] = Counter()
    for name, tensor in saved.items():
        for dropped, ending in splits(name):
            if key and not dropped.startswith(key + "."):
                continue
            for added, shape in endings.get(unwrapped(ending), ()):
                votes[Renaming(dropped, added)] += 2 if shape == tensor.shape else 1
    return votes


def is_averaged(prefix: str, saved: Mapping[str, Tensor]) -> bool:
    if "ema_state_dict.steps" in saved:  # MMEngine swaps the two sets as it saves them.
        return prefix.startswith("state_dict.")
    return bool(AVERAGED.search(prefix))


def match_weights(
    saved: dict[str, Tensor], wanted: Mapping[str, Tensor], key: str | None = None
) -> Match:
    """Find the prefix to drop from the saved names and the one to add, that fit most tensors."""
    model_names = {unwrapped(name): name for name in wanted}
    votes = vote(saved, {bare: wanted[name] for bare, name in model_names.items()}, key)
    if not votes:
        return Match(prefix="", weights={}, rivals=[], elsewhere=saved)

    def renamed(renaming: Renaming) -> dict[str, Tensor]:
        tensors = {}
        for name, tensor in saved.items():
            if name.startswith(renaming.dropped):
                bare = renaming.added + unwrapped(name.removeprefix(renaming.dropped))
                usual = re.sub(r"\.beta$", ".bias", re.sub(r"\.gamma$", ".weight", bare))  # BERT's.
                tensors[model_names.get(bare) or model_names.get(usual, bare)] = tensor
        return tensors

    def preference(renaming: Renaming) -> tuple[bool, bool, int]:
        """Breaks a tie. Averaged weights come first, since training evaluates those."""
        wrappers_dropped = len(WRAPPERS.findall(renaming.dropped))
        return is_averaged(renaming.dropped, saved), not renaming.added, wrappers_dropped

    most = max(votes.values())
    tied = [renaming for renaming, count in votes.items() if count == most]
    best = max(tied, key=preference)
    weights = renamed(best)

    def differs(other: dict[str, Tensor]) -> bool:
        shared = [name for name in weights if name in wanted and name in other]
        return any(not other[name].equal(weights[name]) for name in shared)

    prefixes = []
    for renaming in tied[:8]:
        if not renaming.dropped.startswith(best.dropped) and differs(renamed(renaming)):
            prefixes.append(renaming.dropped)
    rivals = innermost(prefixes)
    others = {name: x for name, x in saved.items() if not name.startswith((best.dropped, *rivals))}
    return Match(best.dropped, weights, rivals, others, is_averaged(best.dropped, saved), bool(key))


def innermost(prefixes: list[str]) -> list[str]:
    """Of `model.` and `model.module.`, only the second."""

    def holds_another(prefix: str) -> bool:
        return any(other != prefix and other.startswith(prefix) for other in prefixes)

    return [prefix for prefix in prefixes if not holds_another(prefix)]
