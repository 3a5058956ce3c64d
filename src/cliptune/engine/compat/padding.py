"""Spares a plugin's text transformer the positions that cannot change what is read of it.

Under a causal mask a position depends on none after it, so the pass stops at the last one read.
Prompts that begin with the same vectors share those, too.
"""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from .deferred import Deferred, torch_modes
from .openai_model import BLOCK_PARTS

logger = logging.getLogger(__name__)

PACKED_TOKENS = 128  # Of the prompts' own, behind one copy of their beginning.
TOLERANCE, ROUGH_TOLERANCE = 1e-4, 2e-2  # In 32 bits, and in 16.


def skip_padding(transformer: Any, is_openais: bool) -> None:
    """`is_openais` says that its blocks treat no position or prompt apart from the others."""
    kind = type(transformer)
    transformer.__class__ = type(kind.__name__, (_SkipsPadding, kind), {"__module__": __name__})
    transformer._plain_blocks = is_openais and {type(one) for one in transformer.resblocks}
    transformer._agrees = {}  # With the plain pass, by the modes that it was checked in.


class _SkipsPadding:
    def forward(self: Any, given: Any, *rest: Any, **named: Any) -> Any:
        """[L, N, W], or a list that begins with that, as deep prompts are passed."""
        plain: Any = super().forward  # type: ignore[misc]
        is_list = isinstance(given, list)
        x, others = (given[0], given[1:]) if is_list else (given, [])
        if rest or named or not _is_causal(self, x):
            return plain(given, *rest, **named)
        modes, versions = torch_modes(x.device), _versions(self, x)
        if self._agrees.get(modes) is False:
            return plain(given)

        def run(x: Tensor) -> Any:
            grad, autocast = modes
            with torch.set_grad_enabled(grad), torch.autocast(x.device.type, enabled=autocast):
                return plain([x, *others] if is_list else x)

        def states(x: Tensor) -> Tensor:
            return run(x)[0] if is_list else run(x)

        expected = None
        if modes not in self._agrees:
            with torch.no_grad():
                expected = plain(list(given))[0] if is_list else plain(x)
            if not isinstance(expected, Tensor) or expected.shape != x.shape:
                self._agrees[modes] = False
                return plain(given)
        whole = cache(partial(run, x))

        def compute(length: int | None) -> Tensor:
            if _versions(self, x) != versions:
                raise RuntimeError(
                    "The text was edited before it was read: set MODEL.FAST_PATH False"
                )
            if length is not None:
                short = _short_pass(self, states, x[:length])
                if expected is not None:
                    self._agrees[modes] = _agrees(short, expected[:length])
                if self._agrees[modes]:
                    return short
            return whole()[0] if is_list else whole()

        deferred = Deferred(compute, x.shape, x.dtype, x.device, modes)
        return _Outputs(deferred, whole) if is_list else deferred


class _Outputs(Sequence[Any]):
    def __init__(self, first: Deferred, whole: Callable[[], Any]) -> None:
        self._first, self._whole = first, whole

    def __getitem__(self, index: Any) -> Any:
        return self._first if index == 0 else self._whole()[index]

    def __len__(self) -> int:
        return len(self._whole())


def _versions(transformer: nn.Module, x: Tensor) -> list[int]:
    return [one._version for one in (x, *transformer.parameters()) if not one.is_inference()]


def _is_causal(transformer: Any, x: Any) -> bool:
    """Whether masked attention is all that joins positions, and no hook watches them."""
    if not isinstance(x, Tensor) or x.dim() != 3 or list(transformer._modules) != ["resblocks"]:
        return False
    causal = torch.full((len(x), len(x)), -torch.inf).triu(1)
    return not any(
        one._forward_hooks or one._forward_pre_hooks or one._backward_hooks
        for one in transformer.modules()
    ) and all(
        block._modules.keys() == BLOCK_PARTS
        and type(block.attn) is nn.MultiheadAttention
        and [type(layer) for layer in block.mlp.children()][::2] == [nn.Linear] * 2
        and isinstance(mask := getattr(block, "attn_mask", None), Tensor)
        and mask.float().cpu().equal(causal)
        for block in transformer.resblocks
    )


def _agrees(short: Tensor, expected: Tensor) -> bool:
    is_exact = expected.dtype == torch.float32 and not torch_modes(short.device)[1]
    error = (short.detach() - expected).float().norm() / expected.float().norm()
    if not (agrees := bool(error < (TOLERANCE if is_exact else ROUGH_TOLERANCE))):
        logger.warning("This text encoder depends on its padding, so that is computed in full.")
    return agrees


def _short_pass(transformer: Any, states: Callable[[Tensor], Tensor], x: Tensor) -> Tensor:
    """[L, N, W] -> [L, N, W]. Several prompts stand in one sequence, behind what they share."""
    length, count, _ = x.shape
    blocks = transformer.resblocks
    may_pack = transformer._plain_blocks == {type(block) for block in blocks} and count > 1
    shared = _shared_length(x) if may_pack else 0
    if shared < 2 or shared == length:
        with _masked(blocks, torch.ones(length, length, dtype=torch.bool).tril(), x):
            return states(x)
    own = length - shared
    group = min(count, max(1, PACKED_TOKENS // own))
    packs = -(-count // group)
    rows = torch.arange(group * packs).clamp(max=count - 1)
    tails = x[shared:, rows].unflatten(1, (group, packs)).transpose(0, 1).flatten(0, 1)
    owner = torch.cat([torch.full((shared,), -1), torch.arange(group).repeat_interleave(own)])
    with _masked(blocks, ((owner[:, None] == owner) | (owner < 0)).tril(), x):
        packed = states(torch.cat([x[:shared, :1].expand(-1, packs, -1), tails]))
    tails = packed[shared:].unflatten(0, (group, own)).transpose(0, 1).flatten(1, 2)
    return torch.cat([packed[:shared, :1].expand(-1, count, -1), tails[:, :count]])


def _shared_length(x: Tensor) -> int:
    """How many first vectors all the prompts have in common, and would after any update."""
    shared = int((x == x[:, :1]).flatten(1).all(1).cumprod(0).sum())
    if shared < 2 or not x.requires_grad:
        return shared
    # Equal vectors may be each class's own parameters. If they are one and the same, gradients
    # that cancel over the prompts reach no parameter. Whole numbers cancel exactly.
    noise = torch.randint(-8, 9, x[:shared].shape, generator=torch.Generator().manual_seed(0))
    probe = (noise - noise.roll(1, 1)).to(x)
    leaves = _leaves(x)
    reached = torch.autograd.grad(x[:shared], leaves, probe, retain_graph=True, allow_unused=True)
    return 0 if any(one is not None and one.any() for one in reached) else shared


def _leaves(x: Tensor) -> list[Tensor]:
    seen: dict[Any, None] = {}
    nodes: list[Any] = [x.grad_fn]
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen[node] = None
            nodes += [earlier for earlier, _ in node.next_functions]
    return [node.variable for node in seen if hasattr(node, "variable")]


@contextmanager
def _masked(blocks: Any, sees: Tensor, like: Tensor) -> Iterator[None]:
    mask, masks = torch.where(sees, 0.0, -torch.inf).to(like), [one.attn_mask for one in blocks]
    try:
        for block in blocks:
            block.attn_mask = mask
        yield
    finally:
        for block, own in zip(blocks, masks, strict=True):
            block.attn_mask = own
