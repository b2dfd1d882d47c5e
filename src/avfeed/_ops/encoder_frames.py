"""Parses the description of a stack of strided convolutions, and computes its receptive field and hop."""

import ast
from collections.abc import Sequence
from typing import Any

Layers = tuple[tuple[int, int, int], ...]

WAV2VEC_ENCODER: Layers = ((512, 10, 5), *[(512, 3, 2)] * 4, *[(512, 2, 2)] * 2)
_MAX_LAYERS = 1000
_MAX_INTEGER = 1 << 31


def parse_encoder(spec: str | Sequence[Sequence[int]] | None) -> Layers:
    """Return the `(channels, kernel, stride)` of each layer; none for `None` or "None".

    Text such as "[(512, 10, 5)] + [(512, 3, 2)] * 4" is parsed, never run.
    """
    try:
        value = _evaluate(ast.parse(spec.strip(), mode="eval").body) if isinstance(spec, str) else spec
        layers = tuple((channels, kernel, stride) for channels, kernel, stride in (() if value is None else value))
        if all(type(number) is int and number > 0 for layer in layers for number in layer):
            return layers
    except (SyntaxError, TypeError, ValueError, RecursionError, MemoryError):
        pass
    raise ValueError(
        "an encoder is a list of (channels, kernel, stride) in positive integers, "
        f'such as "[(512, 10, 5)] + [(512, 3, 2)] * 4"; got {spec!r}'
    )


def _evaluate(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=int() | None as value):
            return value
        case ast.List(elts=parts) | ast.Tuple(elts=parts):
            return [_evaluate(part) for part in parts]
        case ast.BinOp(left=left, op=ast.Add(), right=right):
            return _evaluate(left) + _evaluate(right)
        case ast.BinOp(left=left, op=ast.Mult(), right=right):
            factors = _evaluate(left), _evaluate(right)
            first, second = (len(factor) if isinstance(factor, list) else factor for factor in factors)
            limit = _MAX_LAYERS if any(isinstance(factor, list) for factor in factors) else _MAX_INTEGER
            if max(first, second, first * second) <= limit:
                return factors[0] * factors[1]
    raise ValueError


def receptive_field(layers: Layers) -> tuple[int, int]:
    """Return the receptive field and the hop, in samples: (400, 320) for wav2vec."""
    field, hop = 1, 1
    for _, kernel, stride in layers:
        field += (kernel - 1) * hop
        hop *= stride
    return field, hop
