import pytest
import torch
from transformers import BertConfig, BertModel, BertTokenizer
from typer.testing import CliRunner

from tksg.errors import TksgError
from tksg.findings import FINDINGS
from tksg.tables import read_table, write_table
from tksg_cli.main import app
from tksg_train.pretrained.bertscore import BertScore
from tksg_train.pretrained.chexbert import CheXbert

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "no", "edema", "effusion", "##s", "heart", "big"]
REPORTS = ["No EDEMA.", "big heart.\n  effusions", "edema " * 100, "qwerty", "no effusion. no edema. big heart."]


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A small BERT with 14 heads, saved both as CheXbert is and as a transformers folder."""
    folder = tmp_path_factory.mktemp("chexbert")
    torch.manual_seed(0)
    sizes = {"hidden_size": 128, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    bert = BertModel(BertConfig(vocab_size=len(WORDS), max_position_embeddings=32, initializer_range=0.3, **sizes))
    heads = torch.nn.ModuleList(torch.nn.Linear(128, 4 if at < 13 else 2) for at in range(14))
    model = torch.nn.ModuleDict({"module": torch.nn.ModuleDict({"bert": bert, "linear_heads": heads})}).eval()
    weights = model.state_dict() | {"module.bert.embeddings.position_ids": torch.arange(32)[None]}
    torch.save({"epoch": 1, "model_state_dict": weights, "optimizer_state_dict": {}}, folder / "chexbert.pth")
    (folder / "vocab.txt").write_text("\n".join(WORDS) + "\n")
    tokenizer = BertTokenizer.from_pretrained(folder, model_max_length=32)
    bert.save_pretrained(folder / "bert")
    tokenizer.save_pretrained(folder / "bert")
    return folder, tokenizer, bert, heads


def test_batches_give_what_the_saved_model_gives_for_each_report_alone(saved, tmp_path):
    folder, tokenizer, bert, heads = saved
    write_table(tmp_path / "in.csv", ["id", "report"], enumerate([*REPORTS, ""]))
    arguments = ["label", tmp_path / "in.csv", "--out", tmp_path / "out.csv", "--chexbert", folder / "chexbert.pth"]
    assert "Labeler: CheXbert" in CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).output
    expected = []
    for report in REPORTS:
        first = bert(**tokenizer(report, truncation=True, return_tensors="pt")).last_hidden_state[0, 0]
        classes = [int(head(first).argmax()) for head in heads]
        expected.append([["", "1", "0", "-1"][n] for n in classes[:13]] + [str(classes[13])])
    written = [[row[name.lower()] for name in FINDINGS] for row in read_table(tmp_path / "out.csv", ["id"])]
    assert written == [*expected, [""] * 14]
    assert len(set(map(tuple, expected))) == len(REPORTS)


@pytest.mark.parametrize("content", [{"model_state_dict": {}}, {"weights": 1}, torch.nn.Linear(1, 1), None])
def test_another_file_is_refused(tmp_path, content):
    path = tmp_path / "other.pth"
    if content:
        torch.save(content, path)
    else:
        path.write_text("not a checkpoint")
    with pytest.raises(TksgError, match=r"other\.pth is not a CheXbert checkpoint"):
        CheXbert(path)


def test_a_missing_vocabulary_is_named(saved, tmp_path):
    (tmp_path / "chexbert.pth").write_bytes((saved[0] / "chexbert.pth").read_bytes())
    with pytest.raises(TksgError, match=r"vocab\.txt must list"):
        CheXbert(tmp_path / "chexbert.pth")


def test_bertscore_matches_words_greedily_and_gives_an_empty_report_nothing(saved):
    folder, tokenizer, bert, _ = saved
    a, b = (
        torch.nn.functional.normalize(bert(**tokenizer(text, return_tensors="pt")).last_hidden_state[0].detach())
        for text in REPORTS[:2]
    )
    precision, recall = (b[1:-1] @ a.T).amax(1).mean(), (a[1:-1] @ b.T).amax(1).mean()
    scores = BertScore(folder / "bert", 2)([REPORTS[0]] * 3, [REPORTS[1], "", REPORTS[0]])
    assert scores == pytest.approx([float(2 * precision * recall / (precision + recall)), 0, 1], abs=1e-5)
