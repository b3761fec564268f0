"""Tunes the detector, after the ensemble of teachers that it learns from, if the settings name any."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from safetensors.numpy import load_file, save
from safetensors.torch import load_file as load_weights

from tksg.arrays import Floats
from tksg.findings import FINDINGS
from tksg_train.config import Teacher, TrainConfig, TrunkConfig
from tksg_train.data.labelled import Labelled
from tksg_train.loop import Metrics, Team
from tksg_train.model.tksg import Tksg
from tksg_train.model.trunk import with_network
from tksg_train.tasks.detector import TUNED, DetectorTask

LOGITS = "logits.safetensors"
Tell = Callable[[Metrics], None]


def tune(model: Tksg, data: Labelled, config: TrainConfig, team: Team, folder: Path, fresh: bool, tell: Tell) -> None:
    """A `fresh` model has no detector yet. It starts from the first teacher that has its own trunk."""
    task = _task(model, data, config, team, fresh)
    teachers = {folder / f"teacher-{number}": teacher for number, teacher in enumerate(config.tuning.teachers, 1)}
    if teachers and not (folder / TUNED).exists():
        taught = [_taught(teacher, data, config, team, place, tell) for place, teacher in teachers.items()]
        task.learn_from(np.mean(taught, 0))
        alike = [place for place, teacher in teachers.items() if teacher.trunk == config.model.trunk.pretrained]
        if fresh and alike and model.trunk.takes_any_side:
            task.load_state_dict(load_weights(alike[0] / TUNED))
    task.fit(config, folder, tell)


def _task(model: Tksg, data: Labelled, config: TrainConfig, team: Team, fresh: bool) -> DetectorTask:
    task = DetectorTask(model, data, config, team).to(team.device)
    task.to(memory_format=torch.channels_last)
    task.initialise(fresh)
    return task


def _taught(teacher: Teacher, data: Labelled, config: TrainConfig, team: Team, folder: Path, tell: Tell) -> Floats:
    """The teacher's logits, (images, findings)."""
    if not (folder / LOGITS).exists():
        trunk = with_network(TrunkConfig(teacher.trunk, side=teacher.side))
        tuning = config.tuning.model_copy(update=teacher.model_dump(exclude={"trunk", "side", "seed"}))
        changes = {"model": replace(config.model, trunk=trunk, variant="tsg"), "tuning": tuning, "seed": teacher.seed}
        config = config.model_copy(update=changes)
        torch.manual_seed(config.seed)
        model = Tksg(config.model, 1, config.search, len(FINDINGS))
        model.trunk.load_pretrained()
        task = _task(model, data, config, team, fresh=True)
        task.fit(config, folder, tell)
        team.write(folder / LOGITS, save({"logits": task.logits(list(range(len(task.chances))), "Teacher's labels")}))
        team.wait()
    return load_file(folder / LOGITS)["logits"]
