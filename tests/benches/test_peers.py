"""A race is fair only if the peers do the same work, and come to the same answer."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

from tiny import chest
from tksg.arrays import sigmoid
from tksg.backends.cpu import CpuBackend
from tksg.backends.self_test import phantom
from tksg.bundle.preprocessing import prepare
from tksg.drafting.chest_check.outline import resized
from tksg.inference.stages import Inference, Request
from tksg.inputs.pictures import read_picture
from tksg_bench.speed.films import write_studies
from tksg_train.checkpoints import load_model

pytest.importorskip("ctranslate2")
from tksg_bench.peers import parts, stacks


def test_every_peer_finds_what_tksg_finds_and_all_word_it_alike(tiny_bundle, tmp_path, monkeypatch):
    monkeypatch.setattr(parts.timm, "create_model", lambda *_, **__: nn.Sequential(nn.Flatten(), nn.Linear(1024, 8)))
    parts.write_int8(tiny_bundle, tmp_path)
    team, inference = stacks.Team(tiny_bundle, 1, tmp_path), Inference(tiny_bundle, CpuBackend(tiny_bundle))
    pictures = [resized(chest(number).astype(np.float32) / 255, 256) for number in (0, 1)]
    ours = inference.answer([Request(inference.encode([picture])) for picture in pictures])
    pixels = np.array([[prepare(picture, tiny_bundle.manifest.preprocessing)] * 2 for picture in pictures])
    for stack in team.stacks.values():
        stack.search = replace(stack.search, beams=1)  # the libraries end their beams by different rules
    texts, probabilities = zip(*(team.draft(peer, pixels) for peer in stacks.PEERS), strict=True)
    for found in probabilities:
        assert found == pytest.approx(sigmoid(np.array([one.evidence.mean(0) for one in ours])), abs=0.03)
    assert len({tuple(text[0][:8]) for text in texts}) == 1


@torch.no_grad()
def test_mbart_is_the_generator(tiny_bundle):
    model, seen, tokens = load_model(tiny_bundle), torch.randn(2, 5, 32), torch.arange(1, 25).view(2, 12)
    ours = model.generator.read(tokens, model.topics.vector.bias, model.generator.memorise(seen))
    theirs = parts.mbart(model).eval()(encoder_outputs=(seen,), decoder_input_ids=tokens).logits
    assert torch.allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("jpeg2000", [False, True])
def test_both_readers_get_the_picture_back_from_a_full_size_film(jpeg2000, tmp_path):
    picture = resized(resized(phantom(256), 64), 256)
    ((path,),) = write_studies(tmp_path / "films", [[picture]], jpeg2000)
    assert np.abs(read_picture(path, 256) - picture).mean() < 0.005
    assert np.corrcoef(stacks.read(path, 256).ravel(), picture.ravel())[0, 1] > 0.99
