import json
import shutil
import socket

import numpy as np
import onnxruntime
import open_clip
import pytest
import torch
from PIL import Image
from torch.nn.functional import normalize
from transformers import BertTokenizer

from tiny import chest, report
from tiny_clips import EMBEDDING, KINDS, SIDE, make_clip, save_clip
from tksg.errors import TksgError
from tksg_export.onnx_graphs import export_stage
from tksg_train.pretrained import open_clips
from tksg_train.pretrained.towers import build_tower, load_clip

TEXTS = [report(3), "No pneumothorax.", report(0) * 30, report(3), *map(report, range(8))]


@pytest.fixture(autouse=True)
def no_network(monkeypatch):
    for owner, name in ((socket, "getaddrinfo"), (socket.socket, "connect")):
        monkeypatch.setattr(owner, name, lambda *_: pytest.fail("the network was used"))


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    made = {kind: (make_clip(kind), tmp_path_factory.mktemp(kind)) for kind in KINDS}
    for kind, (model, folder) in made.items():
        save_clip(folder, kind, model)
    return made


def films(side):
    """8-bit films that span their range, and the same as the model is given them."""
    pictures = np.stack([np.array(Image.fromarray(chest(n)).resize((side, side)), np.float32) for n in range(3)])
    pictures[:, 0, :2] = 0, 255
    pixels = (pictures - pictures.mean((1, 2), keepdims=True)) / pictures.std((1, 2), keepdims=True)
    return [Image.fromarray(picture.astype(np.uint8)) for picture in pictures], torch.from_numpy(pixels)


@pytest.mark.parametrize(("side", "tolerance"), [(SIDE, 1e-5), (2 * SIDE, 5e-3), (24, 5e-3)])  # Pillow rounds to 8 bits
@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_images_embed_as_in_the_model_s_own_library(models, kind, side, tolerance):
    (model, folder), (pictures, pixels) = models[kind], films(side)
    shades = {"mean": 0.58627858, "std": 0.27950089} if kind == "medclip" else {}
    inputs = torch.stack(list(map(open_clip.image_transform(SIDE, is_train=False, **shades), pictures)))
    if kind == "medclip":
        expected = model.vision_model.projection_head(model.vision_model.model(inputs).pooler_output)
    else:
        expected = model.encode_image(inputs)
    torch.testing.assert_close(load_clip(str(folder)).image(pixels), normalize(expected), atol=tolerance, rtol=0)


@pytest.mark.parametrize("kind", KINDS)
@torch.no_grad()
def test_reports_embed_as_in_the_model_s_own_library(models, kind):
    model, folder = models[kind]
    if kind == "clip":
        expected = model.encode_text(open_clip.tokenize(TEXTS))
    else:
        length = 77 if kind == "medclip" else 256
        tokenizer = BertTokenizer.from_pretrained(folder)
        tokens = tokenizer(TEXTS, padding="max_length", truncation=True, max_length=length, return_tensors="pt")
        assert tokenizer.unk_token_id not in tokens.input_ids
        if kind == "biomedclip":
            expected = model.encode_text(tokens.input_ids)
        else:
            states = torch.stack(model.text_model.model(**tokens, output_hidden_states=True).hidden_states)
            expected = model.text_model.projection_head(states[[1, 2, -1]].mean((0, 2)))
    clip = load_clip(str(folder))
    torch.testing.assert_close(clip.embed_reports(TEXTS), normalize(expected))
    torch.testing.assert_close(clip.embed_reports(TEXTS[1:2]), normalize(expected)[1:2])
    assert clip.embed_reports([]).shape == (0, EMBEDDING)


class Query(torch.nn.Module):
    def __init__(self, tower):
        super().__init__()
        self.model = tower

    def forward(self, inputs):
        return {"query": self.model(inputs["pixels"])}


@pytest.mark.parametrize(("kind", "side"), list(zip(KINDS, (SIDE, 64, 24), strict=True)))
@torch.no_grad()
def test_a_rebuilt_tower_exports_and_matches_on_onnx_runtime(models, kind, side):
    clip, (_, pixels) = load_clip(str(models[kind][1])), films(side)
    assert "/" not in json.dumps(clip.config)
    tower = build_tower(json.loads(json.dumps(clip.config))).train()
    tower.load_state_dict(clip.image.state_dict())
    graph = export_stage(Query(tower), {"pixels": torch.zeros(2, side, side)})
    session = onnxruntime.InferenceSession(graph, providers=["CPUExecutionProvider"])
    weights = {name: value.numpy() for name, value in tower.state_dict().items()}
    assert {value.name for value in session.get_inputs()} == {"pixels", *weights}
    pixels[0] = 0  # a blank film
    for batch in (pixels, pixels[2:]):
        (query,) = session.run(None, weights | {"pixels": batch.numpy()})
        np.testing.assert_allclose(query, clip.image(batch), atol=1e-5, equal_nan=False)


@pytest.mark.parametrize(
    ("kind", "name", "content", "message"),
    [
        ("medclip", "vocab.txt", None, "needs the vocab.txt"),
        ("medclip", "vocab.txt", "[UNK]\nheart\n", "needs the vocab.txt"),
        ("medclip", "pytorch_model.bin", "version https://git-lfs.github.com/spec/v1", "damaged"),
        ("biomedclip", "vocab.txt", None, "lacks tokenizer_config.json, with tokenizer.json or vocab.txt"),
        ("biomedclip", "open_clip_pytorch_model.bin", None, "holds no checkpoint"),
        ("clip", "open_clip_config.json", None, "open_clip_config.json"),
        ("clip", "open_clip_config.json", "{}", "has no 'model_cfg'"),
        ("clip", "open_clip_model.safetensors", "", "damaged"),
    ],
)
def test_an_incomplete_folder_is_explained(models, tmp_path, kind, name, content, message):
    folder = shutil.copytree(models[kind][1], tmp_path / kind)
    (folder / name).unlink()
    if content is not None:
        (folder / name).write_text(content)
    with pytest.raises(TksgError, match=message):
        load_clip(str(folder))


@pytest.mark.parametrize(
    ("name", "message"),
    [("MedCLIP", "on no model hub"), ("./gone", "is not a folder"), ("BiomedCLIP", "hf download microsoft/BiomedCLIP")],
)
def test_a_missing_model_says_what_to_do(monkeypatch, name, message):
    def unreachable(repository):
        raise FileNotFoundError(repository)

    monkeypatch.setattr(open_clips, "download_pretrained_from_hf", unreachable)
    with pytest.raises(TksgError, match=message):
        load_clip(name)
