"""Each way to train, through the commands."""

import json
import os
import subprocess
import sys

import cv2
import numpy as np
import pytest
from safetensors.numpy import load_file, save

from commands import tksg
from tiny import HEARTS, chest, report
from tiny_clips import EMBEDDING, write_clip
from tksg.arrays import unit
from tksg.bundle.manifest import Bundle
from tksg.datasets.loading import read_dataset
from tksg.datasets.unseen import seen_studies
from tksg.drafting.chest_check.check import CHEST_CHECK, ChestCheck
from tksg.errors import TksgError
from tksg.tables import read_table, write_table
from tksg_calibration import release
from tksg_calibration.chest_check.fit import accepting
from tksg_train.checkpoints import BEST, best_model, load_model, read_run
from tksg_train.config import read_config
from tksg_train.loop import Loop

TUNED = "\n[tuning]\nepochs = 2\nfrozen_stages = 1\nbatch_size = 7\nlearning_rate = 0.002\nwarm_up = 2\n"


@pytest.fixture
def train(tiny_dataset, tmp_path):
    """The arguments of a command. `top` goes before the tiny model's settings, and `end` after them."""

    def arguments(name, *options, top="", end="", dropout=0.1, dataset=tiny_dataset):
        text = tiny_dataset.with_name("settings.toml").read_text().replace("[model]", f"[model]\ndropout = {dropout}")
        (tmp_path / f"{name}.toml").write_text(f"{top}\n{text}{end}")
        return "train", dataset, "--out", tmp_path / name, "--config", tmp_path / f"{name}.toml", *options

    return arguments


@pytest.fixture
def export(tmp_path, monkeypatch):
    """With a chest check that accepts every film, since fitting one is slow and has tests of its own."""

    def accept_all(bundle, folder, *_):
        return bundle.amend(folder, {CHEST_CHECK: save(accepting(ChestCheck.shipped()))})

    def exported(name):
        assert "100.0% of its texts" in tksg("export", tmp_path / name, "--out", tmp_path / f"{name}-bundle").output
        return Bundle.open(tmp_path / f"{name}-bundle")

    monkeypatch.setattr(release, "with_chest_check", accept_all)
    return exported


def reported(bundle, folder, *options):
    folder.mkdir()
    for number in range(46, 50):
        cv2.imwrite(str(folder / f"{number}.png"), chest(number).repeat(4, 0).repeat(4, 1))
    assert tksg("report", folder, "--model", bundle.folder, "--out", folder / "out", *options).exit_code == 0
    return [json.loads(line) for line in (folder / "out" / "reports.jsonl").read_text().splitlines()]


def label_only(folder):
    """Films of another hospital, where the heart is known and all else is not."""
    folder.mkdir()
    for number in range(30):
        cv2.imwrite(str(folder / f"{number}.png"), chest(number + 200))
    rows = ([f"other{number}", f"{number}.png", number % 2] for number in range(30))
    write_table(folder / "manifest.csv", ["study", "image", "Cardiomegaly"], rows)
    return folder / "manifest.csv"


@pytest.mark.parametrize("variant", ["base", "tsg", "ksg"])  # test_bundles.py has the fourth
def test_a_variant_goes_from_a_manifest_to_reports(variant, train, export, tmp_path):
    tksg(*train("run", "--variant", variant, "--epochs", 25, top="chain = false"))
    records = reported(export("run"), tmp_path / "films", "--text", "raw", "--format", "html,csv,txt")
    assert [HEARTS[1] in record["report"] for record in records] == [False, True, False, True]
    for record in records:
        assert ("findings" in record) == (variant == "tsg")
        assert bool(record["keywords"]) == bool(record["similar"]) == (variant == "ksg")
        assert variant == "tsg" or record["triage"] == "review"


def test_a_two_tower_bundle_matches_pytorch_and_takes_more_reports(train, export, tiny_dataset, tmp_path):
    clip = write_clip(tmp_path / "clip", "biomedclip")
    tksg(*train("run", "--retriever", clip, "--retriever-as", "tower"))
    bundle = export("run")
    assert bundle.manifest.scores["parity_drift"] < 1e-4
    assert bundle.manifest.model["embedding"] == EMBEDDING
    assert str(tmp_path) not in (bundle.folder / "manifest.json").read_text()
    tksg("quantize", tiny_dataset, "--model", bundle.folder, "--out", tmp_path / "small")
    records = reported(Bundle.open(tmp_path / "small"), tmp_path / "films")
    assert [record["findings"]["Cardiomegaly"]["present"] is True for record in records] == [False, True, False, True]

    write_table(tmp_path / "more.csv", ["id", "report"], [["new", "A granuloma."]])
    command = "index", "add", tmp_path / "more.csv", "--model", bundle.folder, "--out", tmp_path / "more", "--with-text"
    with pytest.raises(TksgError, match="--retriever"):
        tksg(*command)
    tksg(*command, "--retriever", clip)
    found = tksg("index", "search", "--text", "A granuloma.", "--model", tmp_path / "more", "--retriever", clip)
    assert found.output.splitlines()[0].endswith("new A granuloma.")


@pytest.mark.parametrize(("kind", "least"), [("clip", 0.6), ("medclip", 0.9)])  # the first also reads the length
def test_a_teacher_passes_its_likeness_of_reports_to_the_built_in_retriever(kind, least, train, tmp_path):
    from tksg.bundle.tokenizer import Vocabulary
    from tksg_train.pretrained.towers import load_clip

    tksg(*train("run", "--retriever", write_clip(tmp_path / kind, kind), "--epochs", 1))
    model, texts = best_model(tmp_path / "run"), [report(number) for number in range(22, 46)]
    ours = model.retriever.embed(list(map(Vocabulary(read_run(tmp_path / "run").vocabulary).encode, texts))).numpy()
    taught = load_clip(str(tmp_path / kind)).embed_reports(texts).numpy()
    taught = unit(taught - taught.mean(0))
    assert model.tower is None
    assert np.corrcoef((ours @ ours.T).ravel(), (taught @ taught.T).ravel())[0, 1] > least


def test_the_paper_preset_needs_its_models_or_named_substitutes(tiny_dataset, train, tmp_path):
    config = read_config(None, "paper")
    assert (config.trunk_learning_rate, config.learning_rate, config.decay) == (2e-4, 5e-4, 0.8)
    assert (config.retriever, config.frozen_stages, config.chained) == ("biomedclip", 0, False)
    with pytest.raises(TksgError, match=r"chexbert\.pth, or name a substitute"):
        tksg(*train("run", "--preset", "paper"))
    with pytest.raises(TksgError, match="retriever nowhere is not a folder"):
        tksg(*train("run", "--preset", "paper", "--labeler", "built-in", "--retriever", "nowhere"))
    command = train("run", "--preset", "paper", "--labeler", "built-in", "--retriever", "built-in")
    weights = []
    for epochs in (1, 4):
        tksg(*command, "--epochs", epochs)
        weights.append(load_file(tmp_path / "run" / BEST)["trunk.patch_embed.proj.weight"])
    assert not np.array_equal(*weights)
    assert not list((tmp_path / "run").glob("features*"))


def test_a_few_reports_give_as_many_concepts_as_they_have(tiny_dataset, tmp_path):
    from tksg_train.train import Inputs
    from tksg_train.train import train as fit

    config = read_config(tiny_dataset.with_name("settings.toml"), epochs=1, model={"concepts": 100, "keywords": 20})
    fit(Inputs(tiny_dataset), tmp_path, config)
    run = read_run(tmp_path)
    assert 8 < len(run.concepts) == run.config.model.concepts == run.config.model.keywords < 20


def test_studies_with_labels_alone_teach_the_detector_and_not_the_decoder(train, tiny_dataset, tmp_path):
    from tksg_train.loop import Share
    from tksg_train.train import Inputs
    from tksg_train.train import train as fit

    config = read_config(tiny_dataset.with_name("settings.toml"), epochs=1)
    task, _ = fit(Inputs(tiny_dataset, more=[label_only(tmp_path / "other")]), tmp_path / "run", config)
    bare = task.corpus.taught[len(task.corpus.train) :]
    assert len(bare) == 24
    task.zero_grad()
    losses = task(task.loader()(Share(bare, slice(None), 1, (0, 0, 0))))
    sum(value for name, value in losses.items() if name.endswith("_loss")).backward()
    moved = {name.split(".")[0] for name, w in task.model.named_parameters() if w.grad is not None and w.grad.any()}
    assert moved == {"project", "topics"}
    assert task.model.topics.classifier.bias.grad.nonzero().flatten().tolist() == [1]


@pytest.mark.parametrize(("tuned", "kills"), [("", [5]), (TUNED, [3, 7])], ids=["plain", "tuned"])
def test_a_killed_run_resumes_to_the_same_weights(tuned, kills, train, tmp_path, monkeypatch):
    tksg(*train("whole", "--epochs", 3, end=tuned))
    command, learn, kills = train("run", "--epochs", 3, top="save_every = 2", end=tuned), Loop.learn, list(kills)

    def killed(self, *arguments):
        if kills and self.step == kills[0]:
            raise SystemExit(kills.pop(0))
        return learn(self, *arguments)

    monkeypatch.setattr(Loop, "learn", killed)
    while kills:
        assert tksg(*command).exit_code
    assert tksg(*command).exit_code == 0
    resumed, whole = (load_file(tmp_path / name / BEST) for name in ("run", "whole"))
    assert all(np.array_equal(resumed[name], whole[name]) for name in whole)


@pytest.mark.parametrize("tuned", ["", TUNED], ids=["plain", "tuned"])
def test_two_processes_match_one_at_the_same_total_batch(tuned, train, tmp_path):
    """Each process draws its own dropout, so that is off. One batch of each epoch has a single study."""
    options = "--epochs", 2, "--with", label_only(tmp_path / "other")
    commands = [train(name, *options, top="frozen_stages = 1", end=tuned, dropout=0) for name in ("one", "two")]
    for name in "one", "two":
        settings = tmp_path / f"{name}.toml"
        settings.write_text(settings.read_text().replace("batch_size = 8", f"batch_size = {23 if tuned else 11}"))
    tksg(*commands[0])
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr", "127.0.0.1"]
    command = [*torchrun, "--nproc-per-node", "2", "-m", "tksg_cli", *map(str, commands[1])]
    ended = subprocess.run(command, capture_output=True, text=True, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""})
    assert ended.stdout.count("Chosen") == 1, ended.stderr[-3000:]
    one, two = ([json.loads(line) for line in (tmp_path / n / "metrics.jsonl").open()] for n in ("one", "two"))
    assert all(ours == pytest.approx(theirs, abs=1e-4) for ours, theirs in zip(one, two, strict=True))
    one, two = (load_file(tmp_path / name / BEST) for name in ("one", "two"))
    # Adam turns rounding into whole steps where the true gradient is zero, as it is for the keys' biases.
    gaps = np.concatenate([np.abs(one[name] - two[name]).ravel() for name in one if not name.endswith("kv.bias")])
    assert np.quantile(gaps, 0.999) < 1e-4


def test_fine_tuning_grows_the_vocabulary_but_not_by_one_patients_name(tiny_bundle, tiny_dataset, train, export):
    rows = read_table(tiny_dataset, ["study"])
    for row in rows:
        added = " Kowalczyk Kowalczyk Kowalczyk." if row["study"] == "s30" else " No zebra."
        row |= {"study": f"site-{row['study']}", "report": row["report"] + added}
    write_table(site := tiny_dataset.with_name("site.csv"), list(rows[0]), (row.values() for row in rows))
    tksg(*train("run", "--from", tiny_bundle.folder, "--epochs", 1, dataset=site))
    bundle, old = export("run"), tiny_bundle.manifest.vocabulary
    assert bundle.manifest.vocabulary == [*old, "zebra"]
    before, after = (load_model(b).generator.word.weight[: len(old)].detach().flatten() for b in (tiny_bundle, bundle))
    assert np.corrcoef(before, after)[0, 1] > 0.95
    seen = seen_studies(bundle, [*read_dataset(tiny_dataset), *read_dataset(site)], uses=["trained"])
    assert [study in seen for study in ("s30", "site-s30", "s3")] == [True, True, False]
    with pytest.raises(TksgError, match="another model than the bundle tiny"):
        tksg(*train("other", "--from", tiny_bundle.folder, "--variant", "tsg", dataset=site))


def test_a_sweep_writes_the_papers_tables_and_figure_and_trains_nothing_twice(train, tmp_path, monkeypatch):
    _, *arguments = train("sweep", "--epochs", 2, "--retrieved", 2, "--retrieved", 4)
    tables = tksg("sweep", *arguments).stdout
    second, third, _ = (part.strip().splitlines()[4:] for part in tables.split("## ")[1:])
    assert [row.split(" | ")[0] for row in second] == ["| BASE", "| TSG", "| KSG built-in", "| TKSG built-in"]
    assert [row.split(" | ")[1:3] for row in third] == [["no", "no"], ["no", "yes"], ["yes", "no"], ["yes", "yes"]]
    assert cv2.imread(str(tmp_path / "sweep" / "figure-3.png")).std() > 10
    runs = list((tmp_path / "sweep").glob("*/chosen.json"))
    assert (len(runs), sum(run.with_name("predictions.jsonl").exists() for run in runs)) == (5, 4)
    monkeypatch.setattr(Loop, "learn", None)
    assert tksg("sweep", *arguments).stdout == tables
    with pytest.raises(TksgError, match="other data or settings"):
        tksg("sweep", *arguments, "--epochs", 3)
