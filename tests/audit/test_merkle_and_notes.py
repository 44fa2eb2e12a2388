"""The Merkle tree and signed notes, against the published vectors and their definitions."""

import base64
import hashlib
import json

import pytest
from support import VECTORS

from wal_gateway.audit import merkle
from wal_gateway.audit.problems import Problem
from wal_gateway.audit.signed_notes import Checkpoint, Malformed, Signer, Verifier, open_note
from wal_gateway.records.record import leaf_hash

needs_vectors = pytest.mark.skipif(not VECTORS.is_dir(), reason="the public vectors are absent")
LEAVES = [leaf_hash(b"%d" % n) for n in range(35)]
SIGNER = Signer("example.org/log", bytes(32))


def defined_root(leaves):
    if len(leaves) == 1:
        return leaves[0]
    split = max(2**k for k in range(len(leaves)) if 2**k < len(leaves))
    halves = defined_root(leaves[:split]) + defined_root(leaves[split:])
    return hashlib.sha256(b"\x01" + halves).digest()


def subtrees(height, position):
    return merkle.root_of(LEAVES[position << height : position + 1 << height])


def each_changed(hashes):
    for i, each in enumerate(hashes):
        yield [*hashes[:i], bytes([each[0] ^ 1]) + each[1:], *hashes[i + 1 :]]


def cases(kind):
    paths = sorted((VECTORS / "merkle/testdata" / kind).rglob("*.json"))
    assert len(paths) == 98
    for path in paths:
        case = json.loads(path.read_text())
        for name in case.keys() & {"root", "root1", "root2", "leafHash"}:
            case[name] = base64.b64decode(case[name] or "")
        yield path, case, [base64.b64decode(each) for each in case["proof"] or []]


@pytest.mark.extended
@needs_vectors
def test_inclusion_vectors():
    for path, case, proof in cases("inclusion"):
        held = merkle.is_included(
            case["leafHash"], case["leafIdx"], case["treeSize"], case["root"], proof
        )
        assert held != case["wantErr"], path


@pytest.mark.extended
@needs_vectors
def test_consistency_vectors():
    for path, case, proof in cases("consistency"):
        held = merkle.is_consistent(
            case["size1"], case["root1"], case["size2"], case["root2"], proof
        )
        assert held != case["wantErr"], path


@pytest.mark.extended
@needs_vectors
def test_signing_gives_the_published_note():
    vector = json.loads((VECTORS / "c2sp/go-note-sign.json").read_bytes())
    _, _, name, _, key = vector["skey"].split("+", 4)
    signer = Signer(name, base64.b64decode(key)[1:])
    assert (str(signer.verifier), signer.sign(vector["text"])) == (vector["vkey"], vector["note"])


@pytest.mark.extended
@needs_vectors
def test_the_published_note_and_checkpoint_are_read():
    def text(name):
        return (VECTORS / "c2sp" / name).read_text("utf-8")

    key = Verifier.parse(text("signed-note-example.vkey").strip())
    assert open_note(text("signed-note-example.note"), [key]) == "This is an example message.\n"
    checkpoint = Checkpoint.parse(text("checkpoint-example.note"))
    assert (checkpoint.origin, checkpoint.size) == ("example.com/behind-the-sofa", 20852163)
    assert checkpoint.root == base64.b64decode("CsUYapGGPo4dkMgIAUqom/Xajj7h2fB2MPA3j2jxq2I=")


def test_every_proof_at_every_size_holds_and_fails_with_any_hash_changed():
    roots = {size: defined_root(LEAVES[:size]) for size in range(1, len(LEAVES) + 1)}
    for size, root in roots.items():
        assert merkle.root_of(LEAVES[:size]) == merkle.frontier_at(subtrees, size).root() == root
        for index in range(size):
            hashes = [LEAVES[index], root, *merkle.inclusion_proof(subtrees, index, size)]
            assert merkle.is_included(hashes[0], index, size, hashes[1], hashes[2:])
            for leaf, top, *proof in each_changed(hashes):
                assert not merkle.is_included(leaf, index, size, top, proof)
            old = index + 1
            hashes = [roots[old], root, *merkle.consistency_proof(subtrees, old, size)]
            assert merkle.is_consistent(old, hashes[0], size, hashes[1], hashes[2:])
            for before, after, *proof in each_changed(hashes):
                assert not merkle.is_consistent(old, before, size, after, proof)


def test_witnesses_signatures_and_extension_lines_are_let_be():
    text = f"example.org/log\n7\n{base64.b64encode(bytes(32)).decode()}\nan extension\n"
    others = [Signer(f"witness{n}", bytes([n] * 32)).sign(text) for n in range(16)]
    note = SIGNER.sign(text) + "".join(other.rpartition("\n\n")[2] for other in others)
    assert open_note(note, [SIGNER.verifier]) == text
    assert Checkpoint.parse(note).size == 7


def test_a_note_is_refused_if_changed_or_signed_by_another():
    note = SIGNER.sign("text\n")
    with pytest.raises(Problem, match="signature is wrong"):
        open_note(note.replace("text", "test"), [SIGNER.verifier])
    with pytest.raises(Problem, match="not signed by the key"):
        open_note(note, [Signer("example.org/log", b"1" * 32).verifier])


@pytest.mark.parametrize("size", ["07", "-1", "1e3", "\u0663", "9" * 30, ""])
def test_a_size_must_be_plain_decimal(size):
    with pytest.raises(Malformed):
        Checkpoint.parse(SIGNER.sign(f"origin\n{size}\n{'A' * 43}=\n"))
