import numpy as np

from tksg.arrays import unit
from tksg.bundle.index_file import ExactIndex, for_building, for_searching, index_bytes


def test_without_hnswlib_its_file_gives_the_same_neighbours(tmp_path):
    random = np.random.default_rng(0)
    vectors, built = unit(random.normal(size=(300, 24)).astype(np.float32)), for_building(24)
    built.init_index(400, M=32)
    built.add_items(vectors, random.permutation(300))
    (path := tmp_path / "José.hnsw").write_bytes(index_bytes(built))
    ours, theirs = ExactIndex(path, 24), for_searching(path, 24, 400)
    assert np.array_equal(ours.get_items(range(ours.element_count)), theirs.get_items(range(300)))
    for query in vectors[:5]:
        for k in 1, 30, 300:
            (labels, distances), expected = ours.knn_query(query, k), theirs.knn_query(query, k)
            assert np.array_equal(labels, expected[0])
            assert np.allclose(distances, expected[1], atol=1e-6)
