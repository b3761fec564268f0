"""A bundle's weights back in PyTorch."""

import torch
from pydantic import TypeAdapter

from tksg.bundle import Bundle
from tksg.weights import Weights
from tksg_train.config import ModelConfig
from tksg_train.model import Tksg


def load_model(bundle: Bundle) -> Tksg:
    """In float32, whatever the bundle's precision."""
    manifest, weights = bundle.manifest, Weights(bundle)
    config = TypeAdapter(ModelConfig).validate_python(manifest.model)
    model = Tksg(config, len(manifest.vocabulary), manifest.search.max_tokens)
    model.load_state_dict({name: torch.from_numpy(weights.floats(name)) for name in weights.names})
    return model.eval()
