"""The CoMT paper's own recipe: LoRA on a vision-language model, with original reports or with chains."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import LoraConfig, get_peft_model, get_peft_model_state_dict, set_peft_model_state_dict
from PIL import Image
from rich.progress import Progress
from transformers import AutoModelForImageTextToText, AutoProcessor

from tksg.atomic_files import replacing
from tksg.bundle.manifest import file_hash
from tksg.datasets.conversations import REPORT, Pair, pairs, read_release
from tksg.datasets.loading import Example, read_dataset, select_split
from tksg.errors import TksgError
from tksg.evaluation.predictions import Prediction, System, write_predictions
from tksg.inputs.pictures import read_picture
from tksg.language.comt.chain import Chain, segment
from tksg.language.labeler import Labeler
from tksg_train.data.labelled import fingerprint

RANK, LEARNING_RATE, SAVE_EVERY, LONGEST, DRAFT_BATCH = 16, 5e-4, 20, 100, 16
ADAPTED = r"(?!.*(?:vision|visual)).*\.(?:q|k|v|o|gate|up|down)_proj"  # the language model's layers
IGNORED = -100
MODALITY, NOT_GIVEN = "Chest X-ray.", "None is reported."


@dataclass(frozen=True)
class Recipe:
    model: str
    data: str
    steps: int
    batch_size: int
    side: int
    seed: int


class Tuner:
    def __init__(self, recipe: Recipe) -> None:
        self.recipe, self.device = recipe, "cuda" if torch.cuda.is_available() else "cpu"
        torch.manual_seed(recipe.seed)
        self.processor: Any = AutoProcessor.from_pretrained(recipe.model)  # type: ignore[no-untyped-call]
        self.processor.tokenizer.padding_side = "left"
        if hasattr(pictures := self.processor.image_processor, "max_image_size"):  # SmolVLM would cut 17 tiles
            self.processor.image_seq_len = (
                self.processor.image_seq_len * recipe.side**2 // pictures.max_image_size["longest_edge"] ** 2
            )
            pictures.size = pictures.max_image_size = {"longest_edge": recipe.side}
            pictures.do_image_splitting = False
        dtype = torch.bfloat16 if self.device == "cuda" else torch.float32
        base = AutoModelForImageTextToText.from_pretrained(recipe.model, dtype=dtype)
        self.model: Any = get_peft_model(base, LoraConfig(r=RANK, lora_alpha=2 * RANK, target_modules=ADAPTED))
        self.model.to(self.device)

    def inputs(self, studies: Sequence[Example], prompts: Sequence[str], answers: Sequence[str] = ()) -> Any:
        """Of each study's first image."""
        turns = ([{"role": "user", "content": [{"type": "image"}, {"type": "text", "text": text}]}] for text in prompts)
        texts = [self.processor.apply_chat_template(turn, add_generation_prompt=True) for turn in turns]
        texts = [text + answer for text, answer in zip(texts, answers or [""] * len(texts), strict=True)]
        greys = (np.round(255 * read_picture(study.images[0], self.recipe.side)) for study in studies)
        images = [[Image.fromarray(grey.astype(np.uint8)).convert("RGB")] for grey in greys]
        return self.processor(text=texts, images=images, padding=True, return_tensors="pt").to(self.device)

    def loss(self, batch: Sequence[tuple[Example, Pair]]) -> Any:
        """On the answers alone, which left padding puts at the end of each row."""
        tokenizer = self.processor.tokenizer
        answers = [f" {answer}{tokenizer.eos_token}" for _, (_, answer) in batch]
        inputs = self.inputs([study for study, _ in batch], [question for _, (question, _) in batch], answers)
        lengths = [len(ids) for ids in tokenizer(answers, add_special_tokens=False).input_ids]
        labels = inputs.input_ids[:, -max(lengths) :].clone()
        for row, length in zip(labels, lengths, strict=True):
            row[:-length] = IGNORED
        logits = self.model(**inputs, logits_to_keep=max(lengths) + 1, use_cache=False).logits[:, :-1]
        return torch.nn.functional.cross_entropy(logits.flatten(0, 1).float(), labels.flatten(), ignore_index=IGNORED)

    def fit(self, examples: Sequence[tuple[Example, Pair]], checkpoint: Path, identity: str, bar: Progress) -> None:
        recipe, model = self.recipe, self.model.train()
        weights = [weight for weight in model.parameters() if weight.requires_grad]
        optimizer, start = torch.optim.AdamW(weights), 0
        if checkpoint.exists():
            state = torch.load(checkpoint, self.device, weights_only=True)
            if state.get("identity") != identity:
                raise TksgError(f"{checkpoint.parent} holds a run on other data or settings. Choose another --out.")
            set_peft_model_state_dict(model, state["adapter"])
            optimizer.load_state_dict(state["optimizer"])
            start = state["step"]
        random, needed = np.random.default_rng(recipe.seed), recipe.steps * recipe.batch_size
        order = np.concatenate([random.permutation(len(examples)) for _ in range(-(-needed // len(examples)))])
        for step in bar.track(range(start, recipe.steps), description="Tuning"):
            optimizer.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / 5, 1 - step / recipe.steps)
            self.loss([examples[at] for at in order[step * recipe.batch_size :][: recipe.batch_size]]).backward()
            torch.nn.utils.clip_grad_norm_(weights, 1.0)
            optimizer.step()
            optimizer.zero_grad()
            if (step + 1) % SAVE_EVERY == 0 or step + 1 == recipe.steps:
                state = {"adapter": get_peft_model_state_dict(model), "optimizer": optimizer.state_dict()}
                with replacing(checkpoint) as file:
                    torch.save(state | {"version": 1, "identity": identity, "step": step + 1}, file)

    @torch.no_grad()
    def draft(self, studies: Sequence[Example], questions: Sequence[str]) -> list[str]:
        """The answers to the last question of a `script`. Each follows the model's own answers to those before it."""
        earlier: list[list[str]] = [[] for _ in studies]
        for question in questions:
            inputs = self.inputs(studies, [" ".join(answers) + question for answers in earlier])
            tokens = self.model.eval().generate(**inputs, max_new_tokens=LONGEST, do_sample=False)
            texts = self.processor.batch_decode(tokens[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)
            for answers, text in zip(earlier, texts, strict=True):
                answers.append(text.strip())
        return [answers[-1] for answers in earlier]


def chained_pairs(report: str, labeler: Labeler) -> list[Pair]:
    """All six questions and the report. A question that only some reports taught could not be asked of every film."""
    chain = asdict(segment(labeler.sentences(report))) | {"modality": MODALITY}
    return pairs(Chain(**{name: answer or NOT_GIVEN for name, answer in chain.items()}), report)


def script(conversations: Iterable[Sequence[Pair]]) -> list[str]:
    """What to ask at each turn, after the answers so far: the words that training most often had there."""
    turns: dict[int, Counter[str]] = defaultdict(Counter)
    for conversation in conversations:
        for turn, (question, _) in enumerate(conversation):
            turns[turn][question.removeprefix(" ".join(answer for _, answer in conversation[:turn]))] += 1
    return [questions.most_common(1)[0][0] for questions in turns.values()]


def run_recipe(recipe: Recipe, dataset: Path, split: str, release: Path | None, out: Path, bar: Progress) -> Path:
    """Tunes on the train split, or resumes, and gives the file of predictions."""
    studies, labeler = read_dataset(dataset), Labeler()
    train, wanted = select_split(dataset, studies, "train"), select_split(dataset, studies, split)
    if out.is_dir() and not (out / "last.pt").exists() and any(out.glob("[!.]*")):
        raise TksgError(f"{out} holds other files. Choose an empty folder for the run.")
    if release:
        asked = read_release(release, studies)
    elif recipe.data == "chained":
        asked = {study.id: chained_pairs(study.report, labeler) for study in train}
    else:
        asked = {study.id: [(REPORT, study.report)] for study in train}
    examples = [(study, pair) for study in train for pair in asked.get(study.id, ())]
    identity = json.dumps([asdict(recipe), fingerprint(train), release and file_hash(release)])
    out.mkdir(mode=0o700, parents=True, exist_ok=True)
    tuner = Tuner(recipe)
    tuner.fit(examples, out / "last.pt", identity, bar)
    tuner.model.save_pretrained(out / "adapter")
    tuner.model = tuner.model.merge_and_unload()

    questions, predictions = script(asked.values()), []
    for start in bar.track(range(0, len(wanted), DRAFT_BATCH), description="Drafting"):
        batch = wanted[start : start + DRAFT_BATCH]
        texts = tuner.draft(batch, questions)
        predictions += [Prediction(study=study.id, report=text) for study, text in zip(batch, texts, strict=True)]
    write_predictions(path := out / f"predictions-{split}.jsonl", System(recipe.model, predictions))
    return path
