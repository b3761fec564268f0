from itertools import combinations
from pathlib import Path

from hypothesis import given
from hypothesis import strategies as st

from tksg.inputs.grouping import group_studies
from tksg.inputs.manifests import Entry
from tksg.inputs.sources import Source, Tags

IDENTITY = ("patient_id", "issuer", "institution", "name_digest", "birth_date", "sex")
TAGS = st.builds(
    Tags,
    study_uid=st.sampled_from(["", "1.2", "1.3", "a"]),  # one is also a folder's name
    acquired=st.sampled_from(["", "1", "2"]),
    derivation=st.integers(0, 2),
    **{name: st.sampled_from(["", "", "x", "x", "x", "y"]) for name in IDENTITY},
)
PATHS = st.from_regex(r"/(in|more)/([ab]/)?[123]", fullmatch=True)
SOURCES = st.dictionaries(PATHS, TAGS, min_size=4).map(lambda files: [Source(p, tags=t) for p, t in files.items()])
GROUPS = st.sampled_from(["file", "folder", "manifest"])


def entry(study, paths, patient=""):
    return Entry(study, tuple(map(Path, paths)), "", "", patient, "", "")


def grouped(sources, group="file", entries=()):
    if group == "manifest":
        paths = sorted(source.path for source in sources)
        group, entries = "file", [entry("even", paths[::2]), entry("odd", paths[1::2])]
    return group_studies(sources, {source.path: source.path.split("/", 2)[2] for source in sources}, group, entries)


def paths(study):
    return [source.path for source in study.sources]


@given(SOURCES, GROUPS)
def test_every_file_is_in_one_study_and_every_study_has_an_id_of_its_own(sources, group):
    studies = grouped(sources, group)
    assert sorted(path for study in studies for path in paths(study)) == sorted(source.path for source in sources)
    assert len({study.id for study in studies}) == len(studies)


@given(SOURCES, GROUPS)
def test_files_that_disagree_on_the_patient_never_share_a_study(sources, group):
    for study in grouped(sources, group):
        for name in IDENTITY:
            assert len({getattr(source.tags, name) for source in study.sources} - {""}) <= 1


@given(SOURCES, GROUPS, st.randoms())
def test_the_order_of_the_files_does_not_matter(sources, group, random):
    assert grouped(random.sample(sources, len(sources)), group) == grouped(sources, group)


@given(SOURCES)
def test_by_default_only_a_study_uid_joins_files(sources):
    study_of = {source: study.id for study in grouped(sources) for source in study.sources}
    for one, other in combinations(sources, 2):
        same_uid = one.tags.study_uid == other.tags.study_uid != ""
        if not same_uid:
            assert study_of[one] != study_of[other]
        elif all(getattr(one.tags, name) == getattr(other.tags, name) for name in IDENTITY):
            assert study_of[one] == study_of[other]


def test_originals_come_before_derived_images_and_a_retake_before_the_film_it_replaces():
    sources = [
        Source(f"/in/{name}", tags=Tags("1.2", acquired=acquired, derivation=derivation))
        for name, acquired, derivation in [
            ("capture", "4", 2),
            ("derived", "3", 1),
            ("first", "1", 0),
            ("retake", "2", 0),
        ]
    ]
    assert paths(*grouped(sources)) == ["/in/retake", "/in/first", "/in/derived", "/in/capture"]


def test_a_manifest_gives_the_order_and_is_flagged_where_the_tags_disagree():
    sources = [Source("/in/a", tags=Tags("1.2", patient_id="007")), Source("/in/b", tags=Tags("1.3"))]
    (study,) = grouped(sources, entries=[entry("s", ["/in/b", "/in/a"], patient="8")])
    assert (study.id, study.patient_id, paths(study)) == ("s", "007", ["/in/b", "/in/a"])
    assert "different DICOM studies" in study.flags[0]
    assert "another patient id" in study.flags[1]
