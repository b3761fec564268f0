"""A bundle's model in the public libraries' own classes, so that each peer runs what its makers have tuned."""

import warnings
from copy import deepcopy
from pathlib import Path
from typing import Any, cast

import timm
import torch
from ctranslate2.converters.transformers import MBartLoader
from ctranslate2.specs import Activation, TransformerDecoderSpec, WhisperSpec
from torch import Tensor, nn
from transformers import MBartConfig, MBartForConditionalGeneration, WhisperConfig, WhisperModel

from tksg.bundle.manifest import Bundle
from tksg.bundle.tokenizer import END, NORMAL, PAD, START
from tksg.errors import TksgError
from tksg_train.checkpoints import load_model
from tksg_train.model.swin import FeedForward, WindowAttention
from tksg_train.model.tksg import Tksg

PROMPT = [START, NORMAL]  # neither library can follow a plan, so the peers write the shortest kind of report
GRAPHS = ("trunk", "pruned", "tower", "guide")


class Guide(nn.Module):
    """The detectors and the encoder, up to [X; E], from which a library's decoder makes its own keys and values."""

    def __init__(self, model: Tksg) -> None:
        super().__init__()
        self.model = model

    def forward(self, views: Tensor, retrieved: Tensor) -> tuple[Tensor, Tensor]:
        evidence, _, _, _, seen = self.model.see(views, retrieved)
        assert evidence is not None
        return evidence.mean(1).sigmoid(), seen


class Trunk(nn.Module):
    """timm's Swin-T with the bundle's weights, and its query for the index.

    Where the bundle's trunk is pruned, zeros fill it up to the published size, unless it is to be `pruned` too.
    """

    def __init__(self, model: Tksg, pruned: bool) -> None:
        super().__init__()
        self.model, config = model, model.config.trunk
        sizes = {"embed_dim": config.width, "depths": config.depths, "num_heads": config.heads}
        self.swin = timm.models.SwinTransformer(
            model.trunk.side, in_chans=1, num_classes=0, window_size=config.window, **cast(Any, sizes)
        )
        if pruned:
            for name, layer in model.trunk.named_modules():
                if isinstance(layer, WindowAttention):
                    theirs: Any = self.swin.get_submodule(name)
                    theirs.num_heads, theirs.qkv, theirs.proj = layer.heads, deepcopy(layer.qkv), deepcopy(layer.proj)
                    theirs.relative_position_bias_table = deepcopy(layer.relative_position_bias_table)
                elif isinstance(layer, FeedForward):
                    self.swin.set_submodule(name, deepcopy(layer))
        state = model.trunk.state_dict()
        for name, target in self.swin.state_dict().items():
            parts = 3 if ".qkv." in name else 1
            source, room = (t.view(parts, len(t) // parts, -1) for t in (state[name], target.zero_()))
            room[:, : source.shape[1], : source.shape[2]] = source

    def forward(self, pixels: Tensor) -> tuple[Tensor, Tensor]:
        features = self.swin.forward_features(pixels).flatten(1, 2)
        return features, self.model.query(features)


def modules(bundle: Bundle) -> dict[str, nn.Module]:
    """The tower is BiomedCLIP's ViT-B/16 in shape only: its weights do not change its time."""
    model = load_model(bundle)
    if not (model.topics and model.retriever and bundle.manifest.chain):
        raise TksgError("The peers are built from a bundle like the starter: the whole model, one tower and the chain.")
    tower = timm.create_model(
        "vit_base_patch16_224", img_size=model.trunk.side, in_chans=1, num_classes=model.config.embedding
    )
    made = {"trunk": Trunk(model, pruned=False), "pruned": Trunk(model, pruned=True), "tower": tower}
    made |= {"guide": Guide(model), "decoder": mbart(model)}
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
def write_int8(bundle: Bundle, folder: Path) -> None:
    """ONNX Runtime's recipe for a transformer (export, optimise, quantise dynamically), and CTranslate2's model."""
    import tksg.backends.onnx_runtime  # noqa: F401, I001 (first, to turn the telemetry off)
    from onnxruntime.quantization import quant_pre_process, quantize_dynamic

    parts, side = modules(bundle), bundle.manifest.preprocessing.side
    pixels = torch.zeros(2, 1, side, side)
    features, query = parts["trunk"](pixels)
    for name in GRAPHS:
        inputs = (features.repeat(1, 2, 1), query) if name == "guide" else (pixels,)
        shapes, path = [{0: torch.export.Dim.DYNAMIC}] * len(inputs), folder / f"{name}.onnx"
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(parts[name], inputs, dynamic_shapes=shapes, opset_version=20, verbose=False)
        assert program
        program.save(path)
        quant_pre_process(path, path.with_suffix(".plain"), skip_symbolic_shape=True)
        quantize_dynamic(path.with_suffix(".plain"), path, ["MatMul"], per_channel=True, reduce_range=True)
    _write_whisper(parts["decoder"], bundle.manifest.vocabulary, folder / "decoder")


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
    names = {START: "<|startoftranscript|>", END: "<|endoftext|>", NORMAL: "<|notimestamps|>"}
    spec.register_vocabulary([names.get(token, word) for token, word in enumerate(vocabulary)])
    spec.config.suppress_ids = spec.config.suppress_ids_begin = spec.config.lang_ids = []
    spec.validate()
    spec.optimize(quantization="int8")
    folder.mkdir()
    spec.save(str(folder))
