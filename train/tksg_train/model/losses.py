"""The losses, each summed over the rows that it is given. Equation 14 adds the first three."""

from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy

from tksg.bundle.tokenizer import PAD

COVERAGE = 0.5  # the weight of filling a box, beside that of lying within it


def report_loss(logits: Tensor, tokens: Tensor) -> Tensor:
    """Equation 2, from (studies, length, words) and the words that should follow."""
    return cross_entropy(logits.flatten(0, 1), tokens.flatten(), ignore_index=PAD, reduction="sum")


def topic_losses(logits: Tensor, labels: Tensor) -> Tensor:
    """Equation 7's term for each topic. A label that is NaN is unknown, and adds nothing."""
    return binary_cross_entropy_with_logits(logits, labels.nan_to_num(), labels.isfinite(), reduction="none").sum(0)


def keyword_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Equation 9."""
    return binary_cross_entropy_with_logits(logits, labels, reduction="none").mean(1).sum()


def place_loss(maps: Tensor, masks: Tensor, boxed: Tensor) -> Tensor:
    """Both are (places, patches). A map's softmax should lie within its mask, and fill it if that is a drawn box."""
    shares = maps.log_softmax(1)
    within = (shares.exp() * masks).sum(1).clamp(min=1e-6).log()
    return -(within + COVERAGE * boxed * (shares * masks).sum(1) / masks.sum(1)).sum()
