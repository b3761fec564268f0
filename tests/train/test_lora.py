import pytest
import torch
from huggingface_hub import snapshot_download
from rich.progress import Progress

from tksg.datasets.loading import read_split
from tksg.errors import TksgError
from tksg.evaluation.predictions import read_predictions
from tksg_bench.papers import lora


def test_the_recipe_tunes_smolvlm_writes_predictions_and_keeps_runs_apart(tiny_dataset, tmp_path, monkeypatch):
    try:
        model = snapshot_download("HuggingFaceTB/SmolVLM-256M-Instruct", allow_patterns=["*.json", "*.safetensors"])
    except OSError:
        pytest.skip("SmolVLM cannot be downloaded")
    monkeypatch.setattr(lora, "LONGEST", 3)

    def run(data):
        recipe = lora.Recipe(model, data, steps=2, batch_size=2, side=64, seed=0)
        return lora.run_recipe(recipe, tiny_dataset, "test", None, tmp_path, Progress(disable=True))

    system = read_predictions(run("chained"), [study.id for study in read_split(tiny_dataset, "test")])
    assert all(prediction.text for prediction in system.predictions)
    adapter = torch.load(tmp_path / "last.pt", weights_only=True)["adapter"]
    assert all(weight.any() and "text_model" in name for name, weight in adapter.items())  # half of them start at zero
    with pytest.raises(TksgError, match="other data or settings"):
        run("original")
