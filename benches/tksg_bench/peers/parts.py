"""A bundle's model in the public libraries' own classes, so that each peer runs what its makers have tuned."""

import warnings
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, cast

import timm
import torch
from ctranslate2.converters.transformers import MBartLoader
from ctranslate2.specs import Activation, TransformerDecoderSpec, WhisperSpec
from torch import Tensor, nn
from transformers import MBartConfig, MBartForConditionalGeneration, WhisperConfig, WhisperModel

from tksg.arrays import Floats
from tksg.bundle.manifest import Bundle
from tksg.bundle.tokenizer import END, PAD, START, UNKNOWN
from tksg.errors import TksgError
from tksg_train.checkpoints import load_model
from tksg_train.config import ModelConfig
from tksg_train.model.swin import Swin
from tksg_train.model.tksg import Tksg

PROMPT = [START, UNKNOWN]  # neither library can follow a plan, and Whisper wants a second token


class Guide(nn.Module):
    """The detectors and the encoder, up to [X; E], from which a library's decoder makes its own keys and values."""

    def __init__(self, model: Tksg) -> None:
        super().__init__()
        self.model = model

    def forward(self, views: Tensor, retrieved: Tensor) -> tuple[Tensor, Tensor]:
        guidance = self.model.guide(views, retrieved)
        assert guidance.logits is not None
        return guidance.logits.sigmoid(), guidance.tokens


class Trunk(nn.Module):
    """A trunk, and its query for the index. Swin-T runs in timm's own class."""

    def __init__(self, model: Tksg) -> None:
        super().__init__()
        self.model, self.swin, config = model, None, model.config.trunk
        if isinstance(model.trunk, Swin):
            if config.kept:
                raise TksgError("timm has no pruned Swin-T. Give a bundle that is not pruned.")
            sizes = {"embed_dim": config.width, "depths": config.depths, "num_heads": config.heads}
            self.swin = timm.models.SwinTransformer(
                model.trunk.side, in_chans=1, num_classes=0, window_size=config.window, **cast(Any, sizes)
            )
            state = model.trunk.state_dict()
            self.swin.load_state_dict({n: state[n].view_as(w) for n, w in self.swin.state_dict().items()})

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.swin.forward_features(pixels).flatten(1, 2) if self.swin else self.model.trunk(pixels[:, 0])
        return features, self.model.query(features)


def load(bundle: Bundle, which: str) -> Tksg:
    """`own` is the bundle's model. `paper` has the paper's sizes and random weights, which do not change its time."""
    manifest = bundle.manifest
    if not (manifest.has_topics and manifest.has_keywords) or manifest.model["tower"]:
        raise TksgError("The peers are built from a bundle like the starter: the whole model, with one tower.")
    if which == "own":
        return load_model(bundle)
    sizes = ModelConfig(embedding=manifest.model["embedding"])
    return Tksg(sizes, len(manifest.vocabulary), manifest.search, len(manifest.findings)).eval()


def modules(model: Tksg, tower: bool) -> dict[str, nn.Module]:
    """The tower is BiomedCLIP's ViT-B/16, in shape only."""
    made: dict[str, nn.Module] = {"trunk": Trunk(model), "guide": Guide(model), "decoder": mbart(model)}
    if tower:
        sizes = {"img_size": model.trunk.side, "in_chans": 1, "num_classes": model.config.embedding}
        made["tower"] = timm.create_model("vit_base_patch16_224", **cast(Any, sizes))
    return {name: module.eval() for name, module in made.items()}


@torch.no_grad()
def mbart(model: Tksg) -> MBartForConditionalGeneration:
    """mBART's decoder has the generator's layout. It has no input for the topic vector, so it gets that of no topic."""
    sizes, ours = model.config, model.generator
    settings = {
        "vocab_size": ours.word.num_embeddings,
        "max_position_embeddings": ours.position.num_embeddings,
        "d_model": sizes.width,
        "encoder_layers": 0,
        "decoder_layers": sizes.layers,
        "decoder_attention_heads": sizes.heads,
        "decoder_ffn_dim": sizes.feed_forward,
        "activation_function": "relu",
        "tie_word_embeddings": False,
        "pad_token_id": PAD,
        "bos_token_id": START,
        "decoder_start_token_id": START,
        "eos_token_id": END,
        "forced_eos_token_id": None,
    }
    whole = MBartForConditionalGeneration(MBartConfig(**cast(Any, settings)))
    theirs: Any = whole.model.decoder
    assert model.topics
    theirs.embed_positions.weight[theirs.embed_positions.offset :] = ours.position.weight + model.topics.vector.bias
    pairs = [(theirs.embed_tokens, ours.word), (theirs.layernorm_embedding, ours.input_norm)]
    pairs += [(theirs.layer_norm, ours.output_norm), (whole.lm_head, ours.classifier)]
    for layer, source in zip(theirs.layers, cast(Any, ours.layers), strict=True):
        own, guided, first, second = source.own, source.guided, layer.self_attn, layer.encoder_attn
        _share_out(own.qkv, first.q_proj, first.k_proj, first.v_proj)
        _share_out(guided.kv, second.k_proj, second.v_proj)
        pairs += [(layer.self_attn_layer_norm, own.norm), (first.out_proj, own.out)]
        pairs += [(layer.encoder_attn_layer_norm, guided.norm), (second.q_proj, guided.q)]
        pairs += [(second.out_proj, guided.out), (layer.final_layer_norm, own.feed_forward[0])]
        pairs += [(layer.fc1, own.feed_forward[1]), (layer.fc2, own.feed_forward[3])]
    for target, source in pairs:
        target.load_state_dict(source.state_dict())
    return whole


def _share_out(fused: nn.Linear, *parts: nn.Linear) -> None:
    for part, weight, bias in zip(parts, fused.weight.chunk(len(parts)), fused.bias.chunk(len(parts)), strict=True):
        part.load_state_dict({"weight": weight, "bias": bias})


@torch.no_grad()
def write_int8(parts: Mapping[str, nn.Module], vocabulary: list[str], pixels: Floats, folder: Path) -> None:
    """ONNX Runtime's recipes, dynamic for a transformer and static for convolutions, and CTranslate2's model.

    `pixels` (images, 1, side, side) calibrate the static ranges.
    """
    import tksg.backends.onnx_runtime  # noqa: F401, I001 (first, to turn the telemetry off)
    from onnxruntime.quantization import QuantType, quant_pre_process, quantize_dynamic, quantize_static

    folder.mkdir()
    example = torch.from_numpy(pixels[[0, -1]])
    features, query = parts["trunk"](example)
    for name in parts.keys() - {"decoder"}:
        inputs = (features.repeat(1, 2, 1), query) if name == "guide" else (example,)
        shapes, path = [{0: torch.export.Dim.DYNAMIC}] * len(inputs), folder / f"{name}.onnx"
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(parts[name], inputs, dynamic_shapes=shapes, opset_version=20, verbose=False)
        assert program
        program.save(path)
        quant_pre_process(path, plain := path.with_suffix(".plain"), skip_symbolic_shape=True)
        options = {"per_channel": True, "reduce_range": True}
        if sum(node.op_type == "Conv" for node in program.model.graph) > 1:
            feeds = ({program.model.graph.inputs[0].name: image[None]} for image in pixels)
            reader = SimpleNamespace(get_next=partial(next, feeds, None))
            quantize_static(plain, path, reader, activation_type=QuantType.QUInt8, **options)
        else:
            quantize_dynamic(plain, path, ["MatMul"], **options)
    _write_whisper(parts["decoder"], vocabulary, folder / "decoder")


def _write_whisper(model: Any, vocabulary: list[str], folder: Path) -> None:
    """Whisper is CTranslate2's one model whose decoder takes an encoder's output from outside. Its own is never run."""
    from ctranslate2.converters.transformers import WhisperLoader

    config, loader = model.config, MBartLoader()
    spec = WhisperSpec(1, 1, config.decoder_layers, config.decoder_attention_heads)
    unused = {"d_model": config.d_model, "encoder_layers": 1, "encoder_attention_heads": 1, "encoder_ffn_dim": 8}
    unused |= {"decoder_layers": 0, "num_mel_bins": 1}
    WhisperLoader().set_encoder(spec.encoder, WhisperModel(WhisperConfig(**unused)).encoder)
    spec.decoder = TransformerDecoderSpec(
        config.decoder_layers, config.decoder_attention_heads, activation=Activation.RELU, layernorm_embedding=True
    )
    loader.set_decoder(spec.decoder, model.model.decoder)
    loader.set_linear(spec.decoder.projection, model.lm_head)
    names = {START: "<|startoftranscript|>", END: "<|endoftext|>", UNKNOWN: "<|notimestamps|>"}
    spec.register_vocabulary([names.get(token, word) for token, word in enumerate(vocabulary)])
    spec.config.suppress_ids = spec.config.suppress_ids_begin = spec.config.lang_ids = []
    spec.validate()
    spec.optimize(quantization="int8")
    folder.mkdir()
    spec.save(str(folder))
