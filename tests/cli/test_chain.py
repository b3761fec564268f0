"""CoMT's commands. The language model is a scripted server on loopback."""

import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from typer.testing import CliRunner

from tksg.datasets.conversations import read_release
from tksg.datasets.loading import read_dataset
from tksg.errors import TksgError
from tksg.language.comt import endpoint
from tksg.tables import read_table, write_table
from tksg_cli.main import app

REPORT = "The heart is enlarged. Small left pleural effusion. No pneumothorax."
GOOD = dict.fromkeys(("modality", "condition"), "") | {
    "organ": "The heart and the pleura.",
    "size": "The heart is enlarged.",
    "location": "Left pleural effusion.",
    "symptoms": "Cardiomegaly. No pneumothorax.",
}


def tksg(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def lines(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


@pytest.fixture
def server(monkeypatch):
    """`script` gives each request's status, raw body, or the model's reply; a float is a delay."""
    monkeypatch.setattr(endpoint, "RETRY", endpoint.RETRY.new(backoff_factor=0))

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            served.seen.append((self.path, self.headers["Authorization"], time.monotonic()))
            reply = served.script(request)
            if isinstance(reply, float):
                return time.sleep(reply)
            self.send_response(reply if isinstance(reply, int) else 200)
            self.send_header("Retry-After", "1" if reply == 429 else "0")
            self.send_header("Location", "/elsewhere")
            self.end_headers()
            content = {"choices": [{"message": {"content": f"```json\n{json.dumps(reply)}\n```"}}]}
            self.wfile.write(reply if isinstance(reply, bytes) else json.dumps(content).encode())

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as served:
        served.seen, served.url = [], f"http://127.0.0.1:{served.server_port}/v1"
        threading.Thread(target=served.serve_forever, args=(0.01,), daemon=True).start()
        yield served
        served.shutdown()


@pytest.fixture
def ask(server, tmp_path):
    def run(*replies):
        waiting = list(replies)
        server.script = lambda request: waiting.pop(0) if len(waiting) > 1 else waiting[0]
        write_table(tmp_path / "in.csv", ["id", "report"], [["007", REPORT]])
        result = tksg("chain", tmp_path / "in.csv", "--out", tmp_path / "out.jsonl", "--segmenter", f"m@{server.url}/")
        return result.exit_code, lines(tmp_path / "out.jsonl")[0]

    return run


def test_the_offline_chain_gives_what_the_report_gives_and_each_question_follows_all_earlier_answers(tmp_path):
    write_table(tmp_path / "in.csv", ["id", "report", "image"], [["007", REPORT, "a.png"], ["8", "", "b.png"]])
    tksg("chain", tmp_path / "in.csv", "--out", tmp_path / "out.jsonl", "--conversations", tmp_path / "c.json")
    full, empty = lines(tmp_path / "out.jsonl")
    assert full["id"] == "007"
    assert full["chain"] == {
        "modality": "",
        "organ": "Heart, pleura.",
        "size": "Enlarged heart, small pleural effusion.",
        "location": "Pleural effusion: left.",
        "symptoms": "Cardiomegaly, pleural effusion. No pneumothorax.",
        "condition": "Abnormal.",
    }
    assert set(empty["chain"].values()) == {""}
    turns = [record["conversations"] for record in json.loads((tmp_path / "c.json").read_text())]
    answers = [answer["value"] for _, answer in turns]
    assert answers == [*filter(None, full["chain"].values()), REPORT]
    assert all(q["from"] == "human" and q["value"].startswith(" ".join(answers[:n])) for n, (q, _) in enumerate(turns))


def test_a_rate_limit_is_waited_out_and_a_good_reply_is_never_asked_for_again(ask, server, monkeypatch):
    monkeypatch.setenv("TKSG_API_KEY", "secret")
    assert ask(429, 503, GOOD) == (0, {"version": 1, "id": "007", "chain": GOOD, "review": []})
    assert server.seen[1][2] - server.seen[0][2] >= 0.9
    assert ask(500)[1]["chain"] == GOOD
    assert [seen[:2] for seen in server.seen] == [("/v1/chat/completions", "Bearer secret")] * 3


@pytest.mark.parametrize("reply", [b"<html>", b'{"choices": []}', "prose", {"organ": "Heart."}, GOOD | {"size": 3}])
def test_a_malformed_reply_is_asked_again_and_then_flagged(reply, ask):
    status, line = ask(reply)
    assert (status, set(line["chain"].values())) == (1, {""})
    assert "no reply in the form" in line["review"][0]
    assert ask(reply, GOOD)[0] == 0


@pytest.mark.parametrize(
    ("name", "answer", "word"),
    [
        ("location", "Right pleural effusion.", "right"),
        ("symptoms", "Pneumothorax.", "pneumothorax"),
        ("symptoms", "No pleural effusion.", "no pleural effusion"),
        ("size", "It measures 4.5 cm.", "4.5"),
        ("modality", "CT.", "ct"),
        ("organ", "The aorta.", "aorta"),
    ],
)
def test_an_answer_that_the_report_does_not_support_is_flagged(name, answer, word, ask):
    assert ask(GOOD | {name: answer})[1]["review"] == [f"{name}: the report does not say {word}."]


@pytest.mark.parametrize(
    ("reply", "cause"), [(401, "status 401"), (307, "status 307"), (500, "500"), (0.3, "timed out")]
)
def test_a_server_that_fails_stops_the_run_with_the_cause(reply, cause, server, tmp_path):
    server.script = lambda request: reply
    with pytest.raises(TksgError, match=cause):
        endpoint.Endpoint(f"m@{server.url}", None, tmp_path, timeout=0.1).ask("", "", str)
    assert {seen[0] for seen in server.seen} == {"/v1/chat/completions"}


def test_the_release_gives_train_studies_only(data):
    dataset = read_dataset(data / "iu-xray")
    found = read_release(data / "comt" / "train_data_CoMT.zip", dataset)
    assert len(found) > 1500
    assert found.keys() <= {study.id for study in dataset if study.split == "train"}
    assert {len(pairs) for pairs in found.values()} == {7}


@pytest.fixture
def predictions(tiny_dataset, tmp_path):
    studies = [study for study in read_dataset(tiny_dataset) if study.split == "test"]
    write_table(tmp_path / "good.csv", ["id", "report"], [[study.id, study.report] for study in studies])
    write_table(tmp_path / "bad.csv", ["id", "report"], [[study.id, "Pneumonia. No fracture."] for study in studies])
    return tmp_path / "good.csv", tmp_path / "bad.csv"


def fill(path, **columns):
    rows = [row | {name: value(row) for name, value in columns.items()} for row in read_table(path, ["item"])]
    write_table(path, list(rows[0]), [row.values() for row in rows])


def test_a_clinician_settles_what_the_judges_disagree_on(server, tiny_dataset, predictions, tmp_path):
    first = {"a": "catastrophic", "b": "attribute"}
    server.script = lambda request: {"kinds": [first[request["model"]], "Correct"], "omitted": 1}
    command = ["evaluate", tiny_dataset, "--predictions", predictions[1], "--no-meteor", "--json", "--out", tmp_path]
    command += ["--judge", f"a@{server.url}", "--judge", f"b@{server.url}"]
    waiting = json.loads(tksg(*command).stdout)
    assert "medihall_judged" not in waiting["scores"]
    assert any("waits for 4 verdicts" in note for note in waiting["notes"])
    fill(tmp_path / "disagreements.csv", verdict=lambda row: "bad")
    with pytest.raises(TksgError, match="must be one of catastrophic"):
        tksg(*command)
    fill(tmp_path / "disagreements.csv", verdict=lambda row: "Critical")
    assert json.loads(tksg(*command).stdout)["scores"]["medihall_judged"] == pytest.approx((0.3 + 1 + 0) / 3)


def test_ratings_of_a_blinded_sheet_give_the_human_score(tiny_dataset, predictions, tmp_path):
    tksg("rate", "sheet", tiny_dataset, *predictions, "--out", tmp_path / "r")
    sheet, command = tmp_path / "r/sheet.csv", ("rate", "score", tmp_path / "r/key.json", tmp_path / "r/sheet.csv")
    assert "good" not in sheet.read_text()
    with pytest.raises(TksgError, match="needs yes or no"):
        tksg(*command)
    fill(sheet, faithful=lambda r: r["draft"] == r["reference"], complete=lambda r: "No", fluent=lambda r: 1)
    systems = json.loads(tksg(*command, "--json").stdout)["systems"]
    assert [systems[str(path)]["human"]["value"] for path in predictions] == pytest.approx([2 / 3, 1 / 3])
    with pytest.raises(TksgError, match="already"):
        tksg("rate", "sheet", tiny_dataset, *predictions, "--out", tmp_path / "r")
