import os
from pathlib import Path

import pytest
from hypothesis import settings

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tiny models gain nothing from threads, and test files run side by side
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=50, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of real data, which is not part of the repository."""
    if "TKSG_DATA" not in os.environ:
        pytest.skip("TKSG_DATA does not name the folder of real data")
    return Path(os.environ["TKSG_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["TKSG_CACHE"] = str(tmp_path_factory.mktemp("cache"))
    os.environ["TKSG_SITE_KEY"] = str(tmp_path_factory.mktemp("key") / "site.key")


@pytest.fixture(scope="session")
def tiny_dataset(tmp_path_factory):
    from tiny import write_dataset

    return write_dataset(tmp_path_factory.mktemp("data"))


@pytest.fixture(scope="session")
def tiny_run(tiny_dataset, tmp_path_factory):
    from tksg_train.config import read_config
    from tksg_train.train import Inputs, train

    folder = tmp_path_factory.mktemp("run")
    train(Inputs(tiny_dataset), folder, read_config(tiny_dataset.with_name("settings.toml")))
    return folder


@pytest.fixture(scope="session")
def tiny_bundle(tiny_dataset, tiny_run, tmp_path_factory):
    """In float16, with a chest check that accepts the phantoms."""
    from safetensors.numpy import save

    from tksg.datasets.loading import read_splits
    from tksg.datasets.truth import dataset_labels
    from tksg.drafting.chest_check.check import CHEST_CHECK, ChestCheck
    from tksg_calibration.calibrate import HeldOut, calibrated
    from tksg_calibration.chest_check.fit import accepting
    from tksg_export.bundle import write_bundle
    from tksg_train.checkpoints import read_run

    folder, (train, val) = tmp_path_factory.mktemp("bundles") / "tiny", read_splits(tiny_dataset)
    bundle = write_bundle(folder, read_run(tiny_run), tiny_run, train, "drawings", "none", lambda *_: None)
    bundle = bundle.amend(folder, {CHEST_CHECK: save(accepting(ChestCheck.shipped()))})
    return calibrated(bundle, folder, HeldOut(val, dataset_labels(tiny_dataset, val)), lambda *_: None).bundle
