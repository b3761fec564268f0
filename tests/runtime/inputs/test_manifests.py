import json

import pytest

from tksg.datasets.loading import read_dataset
from tksg.errors import TksgError
from tksg.inputs.manifests import read_manifest


@pytest.fixture
def folder(tmp_path):
    for name in ("films/p1/0.png", "films/p1/1.png", "films/p2/0.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    return tmp_path


def manifest(folder, text):
    (folder / "m.csv").write_bytes(text.encode())
    return folder / "m.csv"


def images(folder, text, *folders):
    entries = read_manifest(manifest(folder, text), folders)
    return {entry.study: [image.relative_to(folder).as_posix() for image in entry.images] for entry in entries}


@pytest.mark.parametrize(
    "text",
    [
        "study,image\n007,films/p1/0.png\n007,films/p1/1.png\n7,films/p2/0.png\n",
        "\ufeffFilms of March;\r\n;\r\nSTUDY;Image\r\n007;films\\p1\\0.png\r\n;\r\n007;.\\films\\p1\\1.png\r\n"
        "7;films\\p2\\0.png",
        "image,study\nD:\\Export\\films\\p1\\0.png,007\nd:\\export\\films\\p2\\0.png,7\nD:\\Export\\films\\p1\\1.png,007\n",
        "study,image\n007,\\\\pacs\\x\\films\\p1\\0.png\n007,\\\\pacs\\x\\films\\p1\\1.png\n7,\\\\pacs\\x\\films\\p2\\0.png\n",
        "study,image\n007,Films\\P1\\0.PNG\n007,films\\p1\\1.Png\n007,films/p1/0.png\n7,FILMS\\P2\\0.png\n",
    ],
    ids=["clean", "excel", "another machine's paths", "a share's paths", "other letter case"],
)
def test_a_manifest_reads_the_same_however_it_was_saved(folder, text):
    assert images(folder, text) == {"007": ["films/p1/0.png", "films/p1/1.png"], "7": ["films/p2/0.png"]}


@pytest.mark.parametrize(
    "columns",
    [
        "patient,accession,study_datetime",
        "Patient ID,Accession Number,Study Datetime",
        "subject_id,Accession,StudyDate",
        "MRN,Accession #,Exam Date",
    ],
)
def test_optional_columns_go_by_their_usual_names_and_keep_their_text(folder, columns):
    (entry,) = read_manifest(manifest(folder, f"study,image,{columns}\na,films/p1/0.png,007,0042,01/02/2024\n"))
    assert (entry.patient, entry.accession, entry.study_datetime) == ("007", "0042", "01/02/2024")


def test_a_name_that_macos_stored_with_a_separate_accent_is_found(folder):
    (folder / "Mu\u0308ller.png").touch()
    assert images(folder, "study,image\na,M\u00fcller.png\n") == {"a": ["Mu\u0308ller.png"]}


def test_a_missing_image_is_never_replaced_by_another_of_the_same_name(folder):
    (folder / "0.png").touch()
    first, second = read_manifest(manifest(folder, "study,image\na,D:\\films\\p9\\0.png\nb,D:\\films\\p2\\0.png\n"))
    assert not first.images[0].exists()
    assert second.images == (folder / "films/p2/0.png",)


@pytest.mark.parametrize("cell", ["/gone/films/p1/0.png", "/gone/0.png", "D:\\gone\\0.png", "\\\\pacs\\x\\y\\0.png"])
def test_a_film_on_a_share_that_is_gone_is_not_replaced_by_one_beside_the_manifest(folder, cell):
    (folder / "0.png").touch()
    (entry,) = read_manifest(manifest(folder, f"study,image\na,{cell}\n"))
    assert not entry.images[0].exists()


def test_images_are_also_found_in_the_given_folders_unless_that_is_ambiguous(folder):
    assert images(folder, "study,image\na,1.png\n", folder / "films/p1") == {"a": ["films/p1/1.png"]}
    with pytest.raises(TksgError, match="could be"):
        images(folder, "study,image\na,0.png\n", folder / "films/p1", folder / "films/p2")


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("", "lists no image"),
        (",films/p1/0.png,p", "has no study"),
        ("a,,p", "has no image"),
        ("1.23457E+15,films/p1/0.png,p", "has rounded the study"),
        ("a,films/p1/0.png,p\nb,films\\p1\\0.png,p", "in two studies"),
        ("a,films/p1/0.png,p\na,films/p2/0.png,q", "differ in the column patient"),
    ],
)
def test_an_ambiguous_manifest_is_refused_with_the_cause(folder, rows, cause):
    with pytest.raises(TksgError, match=cause):
        read_manifest(manifest(folder, f"study,image,patient\n{rows}"))


def test_a_data_set_reads_the_same_from_a_manifest_and_an_annotation(folder):
    (folder / "films").rename(folder / "images")
    study = {"id": "007", "image_path": ["p1/0.png", "p1\\1.png"], "report": "Clear."}
    (folder / "annotation.json").write_text(json.dumps({"train": [], "val": [study]}), "utf-8-sig")
    table = manifest(folder, "study,image,report,split\n007,images/p1/0.png,Clear.,Validation\n007,images/p1/1.png,,\n")
    (example,) = read_dataset(folder)
    assert [example] == read_dataset(table)
    assert (example.id, example.split, example.report, len(example.images)) == ("007", "val", "Clear.", 2)


def test_missing_splits_are_dealt_out_by_patient(tmp_path):
    for number in range(40):
        (tmp_path / f"{number}.png").touch()
    table = manifest(tmp_path, "study,image,patient\n" + "".join(f"{n},{n}.png,p{n // 2}\n" for n in range(40)))
    splits = [example.split for example in read_dataset(table, need_reports=False)]
    assert splits[::2] == splits[1::2]
    assert set(splits) == {"train", "val", "test"}
    assert splits != [example.split for example in read_dataset(table, need_reports=False, seed=1)]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("a,films/p1/0.png,,train,p", "have no report"),
        ("a,films/p9/0.png,Clear.,train,p", "images are missing"),
        ("a,films/p1/0.png,Clear.,holdout,p", "Use train, val or test"),
        ("a,films/p1/0.png,Clear.,train,p\nb,films/p2/0.png,Clear.,test,p", "in both train and test"),
    ],
)
def test_a_faulty_data_set_is_refused_with_the_cause(folder, rows, cause):
    with pytest.raises(TksgError, match=cause):
        read_dataset(manifest(folder, f"study,image,report,split,patient\n{rows}"))


@pytest.mark.parametrize("content", ["", "[]", '{"train": [{"id": 1}]}', '{"train": [{"id": 1, "image_path": "a"}]}'])
def test_other_json_is_not_an_annotation(tmp_path, content):
    (tmp_path / "a.json").write_text(content)
    with pytest.raises(TksgError, match="is not an annotation"):
        read_dataset(tmp_path / "a.json")


def test_iu_xray_has_r2gens_split(data):
    splits = [example.split for example in read_dataset(data / "iu-xray")]
    assert [splits.count(split) for split in ("train", "val", "test")] == [2069, 296, 590]
