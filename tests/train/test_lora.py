import pytest
import torch
from huggingface_hub import snapshot_download
from rich.progress import Progress

from tksg.datasets.conversations import QUESTIONS, REPORT, read_release
from tksg.datasets.loading import read_dataset, read_split
from tksg.errors import TksgError
from tksg.evaluation.predictions import read_predictions
from tksg.language.labeler import Labeler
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


def replayed(questions, conversation):
    """The prompts that drafting would give a model which answers as it was taught."""
    return [" ".join(answer for _, answer in conversation[:turn]) + text for turn, text in enumerate(questions)]


def test_a_chained_model_is_asked_all_six_questions_as_it_learnt_them():
    reports = ["The lungs are clear.", "No pneumothorax.", "Small left effusion."]
    conversations = [lora.chained_pairs(report, Labeler()) for report in reports]
    questions = lora.script(conversations)
    assert all(map(str.endswith, questions, [*QUESTIONS.values(), REPORT]))
    for conversation in conversations:
        assert replayed(questions, conversation) == [question for question, _ in conversation]
    assert conversations[2][3][1] == "Pleural effusion: left."
    assert lora.script([[(REPORT, report)] for report in reports]) == [REPORT]


def test_a_model_tuned_on_the_release_is_asked_in_the_releases_words(data):
    conversations = read_release(data / "comt" / "train_data_CoMT.zip", read_dataset(data / "iu-xray")).values()
    questions = lora.script(conversations)
    assert len(questions) == 7
    for turn in range(7):
        same = [replayed(questions, c)[turn] == c[turn][0] for c in conversations if len(c) == 7]
        assert sum(same) > len(same) / (2 if turn < 6 else 10)  # the report is asked for in six ways
