"""The Merkle tree of RFC 6962, section 2.1. Leaves count from 0: record `seq` is leaf `seq - 1`."""

import functools
from collections.abc import Callable, Iterable, Sequence
from hashlib import sha256

HASH_BYTES = 32

# The hash of the perfect subtree with this height and this position among those of its height.
Subtrees = Callable[[int, int], bytes]
# The leaves from the first number up to, and not including, the second.
_Span = tuple[int, int]


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


class Frontier:
    """A growing tree, kept as its largest perfect subtrees: one for each set bit of `size`."""

    def __init__(self, size: int = 0, peaks: Iterable[bytes] = ()) -> None:
        self.size = size
        self.peaks = list(peaks)

    def append(self, leaf: bytes) -> None:
        carry = self.size
        while carry & 1:
            leaf = node_hash(self.peaks.pop(), leaf)
            carry >>= 1
        self.peaks.append(leaf)
        self.size += 1

    def root(self) -> bytes:
        return _fold(self.peaks) if self.peaks else sha256().digest()


def root_of(leaves: Iterable[bytes]) -> bytes:
    frontier = Frontier()
    for leaf in leaves:
        frontier.append(leaf)
    return frontier.root()


def frontier_at(subtrees: Subtrees, size: int) -> Frontier:
    return Frontier(size, _peaks(subtrees, 0, size))


def inclusion_proof(subtrees: Subtrees, index: int, size: int) -> list[bytes]:
    return [_fold(_peaks(subtrees, *span)) for span in _path(index, size)]


def consistency_proof(subtrees: Subtrees, old_size: int, size: int) -> list[bytes]:
    return [_fold(_peaks(subtrees, *span)) for span in _consistency_spans(old_size, size)]


def is_included(leaf: bytes, index: int, size: int, root: bytes, proof: Sequence[bytes]) -> bool:
    if not 0 <= index < size or not _are_hashes(leaf, *proof):
        return False
    path = _path(index, size)
    if len(path) != len(proof):
        return False
    for (start, _), sibling in zip(path, proof, strict=True):
        leaf = node_hash(sibling, leaf) if start < index else node_hash(leaf, sibling)
    return leaf == root


def is_consistent(
    old_size: int, old_root: bytes, size: int, root: bytes, proof: Sequence[bytes]
) -> bool:
    """Whether the newer tree begins with the older, which must not be empty."""
    if not 0 < old_size <= size:
        return False
    if old_size == size:
        return not proof and old_root == root
    spans = _consistency_spans(old_size, size)
    if len(spans) != len(proof) or not _are_hashes(old_root, *proof):
        return False
    steps = list(zip(spans, proof, strict=True))
    old = new = steps.pop(0)[1] if spans[0][1] == old_size else old_root
    for (start, _), sibling in steps:
        if start < old_size:
            old, new = node_hash(sibling, old), node_hash(sibling, new)
        else:
            new = node_hash(new, sibling)
    return (old, new) == (old_root, root)


def _path(index: int, size: int) -> list[_Span]:
    """The siblings on the way from a leaf up to the root."""
    start, end, siblings = 0, size, []
    while end - start > 1:
        middle = start + (1 << (end - start - 1).bit_length() - 1)
        if index < middle:
            siblings.append((middle, end))
            end = middle
        else:
            siblings.append((start, middle))
            start = middle
    return siblings[::-1]


def _consistency_spans(old_size: int, size: int) -> list[_Span]:
    """The old tree's last peak, unless that is its root, and the siblings above that peak."""
    if old_size == size:
        return []
    peak_start = old_size & (old_size - 1)
    above = [span for span in _path(old_size - 1, size) if not peak_start <= span[0] < old_size]
    return [(peak_start, old_size), *above] if peak_start else above


def _peaks(subtrees: Subtrees, start: int, end: int) -> list[bytes]:
    peaks = []
    while start < end:
        height = (end - start).bit_length() - 1
        peaks.append(subtrees(height, start >> height))
        start += 1 << height
    return peaks


def _fold(peaks: Sequence[bytes]) -> bytes:
    return functools.reduce(lambda right, left: node_hash(left, right), reversed(peaks))


def _are_hashes(*hashes: bytes) -> bool:
    return all(len(each) == HASH_BYTES for each in hashes)
