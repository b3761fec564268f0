import pickle

import numpy as np
import pytest

from tksg.bundle.tokenizer import SENTENCE, UNKNOWN, Vocabulary
from tksg.findings import TABLE
from tksg.inference.plan import clause_plan
from tksg.language.comt.clauses import RATIO, Claim
from tksg.language.labeler import Labeler
from tksg_train.data.chains import Chains, plain_texts

REPORT = (
    "Stable mild cardiomegaly. CTR 0.58. A small left pleural effusion is seen. Patchy right lower lobe atelectasis. "
    "There is no evidence of pneumothorax, pulmonary edema or focal consolidation. The spine is intact."
)


@pytest.fixture(scope="module")
def chains():
    vocabulary = Vocabulary.learn([("a", " ".join([REPORT, *plain_texts(TABLE)]))], 1)
    return Chains(TABLE, vocabulary, Labeler(), [REPORT] * 20)


def test_a_report_is_cut_to_what_a_plan_can_back(chains):
    chained = chains.chained(REPORT)
    planned = [
        (Claim("present", ("Atelectasis",), "right", "lower"),),
        (Claim("present", ("Pleural Effusion",), "left"),),
        (Claim("absent", ("Pneumothorax",)),),
        (Claim("present", ("Cardiomegaly",)),),
        RATIO,
    ]
    target = chains.target(chained, planned, np.random.default_rng(0))
    assert " ".join(chains.vocabulary.words[token] for token in target) == (
        "<present> <Atelectasis> <right> <lower> right lower zone atelectasis . "
        "<present> <Pleural Effusion> <left> a left pleural effusion is seen . "
        "<Pneumothorax> there is no evidence of pneumothorax . "
        "<present> <Cardiomegaly> cardiomegaly . <ratio> CTR _ratio_ ."
    )


def test_what_no_report_says_is_worded_in_the_reports_style(chains):
    def commonest(claim):
        return chains.wordings((claim,)).most_common(1)[0][0]

    assert commonest(Claim("present", ("Pleural Effusion",), "bilateral")) == "Bilateral pleural effusions are seen."
    assert commonest(Claim("absent", ("Edema", "Consolidation"))) == (
        "There is no evidence of pulmonary edema or focal consolidation."
    )


def test_every_target_has_the_layout_of_its_plan_and_passes_the_check(chains):
    chains, random = pickle.loads(pickle.dumps(chains)), np.random.default_rng(0)
    chained, vocabulary = chains.chained(REPORT), chains.vocabulary
    plans = [chains.plan(report, 0.7, random) for report in (chained, chains.chained("")) for _ in range(80)]
    targets = [chains.target(chained, planned, random) for planned in plans]
    for planned, target in zip(plans, targets, strict=True):
        outline = [token if token < vocabulary.stop else SENTENCE for token in target if token <= vocabulary.stop]
        assert UNKNOWN not in target
        assert outline == clause_plan(planned, vocabulary, 1000)
    assert chains.share_passing(plans, map(vocabulary.decode, targets)) == 1
    assert {token for target in targets for token in target} >= set(vocabulary.tags.values())
