from tksg.bundle.tokenizer import Vocabulary
from tksg.inference.plan import chained
from tksg.language.labeler import Labeler
from tksg_train.data.consensus import with_consensus


def test_the_consensus_is_the_common_wording_and_never_denies_what_is_stated():
    reports = [
        *["The heart is normal in size. The lungs are clear. No pleural effusion or pneumothorax."] * 5,
        "No pneumothorax. Normal heart size. The spine is stable.",
        *["There is atelectasis. The heart is normal in size. No pleural effusion or pneumothorax."] * 2,
        "The heart is enlarged. The lungs are clear.",
        "Degenerative changes of the spine. No pneumothorax.",
    ]
    labeler, vocabulary = Labeler(), Vocabulary.learn([("a", report) for report in reports], 1)
    chains = with_consensus([chained(labeler.sentences(r), vocabulary) for r in reports], reports, vocabulary, labeler)
    texts = [vocabulary.decode(chain.tokens(vocabulary)) for chain in chains]
    assert texts[5] == reports[0]
    assert "clear" not in texts[6]
    assert texts[8].startswith("The heart is enlarged.")
    assert "normal in size" not in texts[8]
    assert texts[9] == reports[9]
