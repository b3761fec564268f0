"""A bundle's weights back in PyTorch."""

import torch
from pydantic import TypeAdapter

from tksg.bundle import Bundle
from tksg.errors import TksgError
from tksg.language.tokenizer import UNKNOWN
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


def grow_into(model: Tksg, bundle: Bundle) -> None:
    """Gives the bundle's weights to a model with more words. Each new word starts as the unknown word that it was."""
    state, shapes = load_model(bundle).state_dict(), {name: value.shape for name, value in model.state_dict().items()}
    for name in (
        state.keys() & shapes.keys() & {"generator.word.weight", "generator.classifier.weight", "retriever.words"}
    ):
        state[name] = torch.cat([state[name], state[name][UNKNOWN].expand(shapes[name][0] - len(state[name]), -1)])
    if {name: value.shape for name, value in state.items()} != shapes:
        raise TksgError(
            f"The settings describe another model than the bundle {bundle.name}. With --from, leave out the variant, "
            "the model's sizes and search.max_tokens, and keep its kind of retriever."
        )
    model.load_state_dict(state)
