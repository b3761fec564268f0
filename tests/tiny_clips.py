"""Small retrievers with random weights, made by open_clip and transformers and saved as the real ones are."""

import json
import string
from tempfile import TemporaryDirectory

import torch
from safetensors.torch import load_file, save_file

EMBEDDING, SIDE = 16, 32
KINDS = ("biomedclip", "clip", "medclip")
WORDS = "the heart is normal in size enlarged no pleural effusion there pneumothorax granuloma left lung spine stable"
LETTERS = string.ascii_lowercase + string.digits
VOCABULARY = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", *WORDS.split(), *LETTERS, *(f"##{c}" for c in LETTERS)]
BERT = "microsoft/BiomedNLP-BiomedBERT-base-uncased-abstract"
VISION = {
    "biomedclip": {
        "timm_model_name": "vit_base_patch16_224",
        "timm_model_pretrained": False,
        "timm_model_kwargs": {"img_size": SIDE, "patch_size": 8, "embed_dim": 32, "depth": 1, "num_heads": 2},
        "timm_pool": "",
        "timm_proj": "linear",
        "image_size": SIDE,
    },
    "clip": {"image_size": SIDE, "layers": 1, "width": 32, "head_width": 16, "patch_size": 8},
}
TEXT = {
    "biomedclip": {
        "hf_model_name": BERT,
        "hf_tokenizer_name": BERT,
        "hf_proj_type": "mlp",
        "hf_pooler_type": "cls_last_hidden_state_pooler",
        "context_length": 256,
    },
    "clip": {"context_length": 77, "vocab_size": 49408, "width": 16, "heads": 2, "layers": 1},
}


def write_clip(folder, kind):
    save_clip(folder, kind, make_clip(kind))
    return folder


def make_clip(kind):
    """The model as its own library runs it. Its weights are far enough from their defaults that each one matters."""
    with torch.random.fork_rng([]), torch.no_grad():
        torch.manual_seed(0)
        model = _medclip() if kind == "medclip" else _open_clip(kind)
        for weight in model.parameters():
            weight += 0.1 * torch.randn_like(weight)
    return model.eval()


def save_clip(folder, kind, model):
    folder.mkdir(parents=True, exist_ok=True)
    weights, positions = model.state_dict(), torch.arange(512)[None]
    if kind != "clip":
        (folder / "vocab.txt").write_text("\n".join(VOCABULARY) + "\n")
    if kind == "medclip":
        with TemporaryDirectory() as scratch:  # saving gives the names that published checkpoints have
            model.vision_model.model.save_pretrained(scratch)
            swin = {f"vision_model.model.{k}": v.clone() for k, v in load_file(f"{scratch}/model.safetensors").items()}
        rest = {name: value for name, value in weights.items() if not name.startswith("vision_model.model.")}
        torch.save(swin | rest | {"text_model.model.embeddings.position_ids": positions}, folder / "pytorch_model.bin")
        return
    (folder / "open_clip_config.json").write_text(json.dumps({"model_cfg": _settings(kind)}))
    if kind == "clip":
        save_file(weights, folder / "open_clip_model.safetensors")
        return
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "BertTokenizer", "do_lower_case": true}')
    weights["text.transformer.embeddings.position_ids"] = positions
    torch.save(weights, folder / "open_clip_pytorch_model.bin")


def _settings(kind):
    return {"embed_dim": EMBEDDING, "quick_gelu": kind == "clip", "vision_cfg": VISION[kind], "text_cfg": TEXT[kind]}


def _bert(layers):
    from transformers import BertConfig

    sizes = {"hidden_size": 128, "num_attention_heads": 2, "intermediate_size": 32}
    return BertConfig(vocab_size=len(VOCABULARY), num_hidden_layers=layers, **sizes)


def _open_clip(kind):
    import open_clip

    if kind == "clip":
        return open_clip.CLIP(**_settings(kind))
    with TemporaryDirectory() as bert:
        _bert(1).save_pretrained(bert)
        text = TEXT[kind] | {"hf_model_name": bert, "hf_model_pretrained": False}
        return open_clip.CustomTextCLIP(**_settings(kind) | {"text_cfg": text})


def _medclip():
    from transformers import BertModel, SwinConfig, SwinModel

    def tower(model, width):
        return torch.nn.ModuleDict({"model": model, "projection_head": torch.nn.Linear(width, EMBEDDING, bias=False)})

    swin = SwinModel(SwinConfig(image_size=SIDE, embed_dim=8, depths=[2, 1], num_heads=[2, 4], window_size=4))
    return torch.nn.ModuleDict({"vision_model": tower(swin, 16), "text_model": tower(BertModel(_bert(4)), 128)})
