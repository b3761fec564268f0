"""A race is fair only if the peers do the same work, and come to the same answer."""

import cv2
import numpy as np
import pytest
import torch

from tiny import chest
from tksg.arrays import sigmoid
from tksg.backends.cpu import CpuBackend
from tksg.backends.self_test import phantom
from tksg.bundle.preprocessing import prepare
from tksg.drafting.chest_check.network import resized
from tksg.inference.stages import Inference, Request
from tksg.inputs.pictures import read_picture
from tksg_bench.speed.films import write_studies
from tksg_train.checkpoints import load_model

pytest.importorskip("ctranslate2")
from tksg_bench.peers import parts, stacks


def test_the_peers_find_what_tksg_finds_and_write_as_much(tiny_bundle, tmp_path):
    inference, manifest = Inference(tiny_bundle, CpuBackend(tiny_bundle)), tiny_bundle.manifest
    pictures = [cv2.resize(chest(number).astype(np.float32) / 255, (256, 256)) for number in (0, 1)]
    ours = inference.detect([Request(inference.encode([picture])) for picture in pictures])
    pixels = np.array([[prepare(picture, manifest.preprocessing)] for picture in pictures])
    modules = parts.modules(parts.load(tiny_bundle, "own"), tower=False)
    parts.write_int8(modules, manifest.vocabulary, pixels, tmp_path / "own")
    for stack in (
        stacks.TorchStack(tiny_bundle, 12, modules, True),
        stacks.Int8Stack(tiny_bundle, 12, 1, tmp_path / "own"),
    ):
        texts, probabilities = stack.draft(pixels, towers=1)
        assert probabilities == pytest.approx(sigmoid(np.array([one.logits for one in ours])), abs=0.03)
        assert [len(text) for text in texts] == pytest.approx([13, 13], abs=1)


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
