from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial.transform import Rotation
from sklearn.metrics import adjusted_rand_score

import fastmix
from fastmix.sensors import ActivitySegmenter, Recording, read_recordings, simulate_recording
from fastmix.sensors._discovery import matching


def person(number):
    """Each wears the sensor at an angle of their own, and has their own pace."""
    made = simulate_recording(360, random_state=number)
    random = np.random.default_rng(number)
    turned = Rotation.from_rotvec(random.normal(0, 1, 3)).apply(made.acceleration)
    pace = random.uniform(0.93, 1.07)
    return replace(made, name=f"person {number}", time=made.time * pace, acceleration=turned)


@pytest.fixture(scope="module")
def people():
    return [person(number) for number in range(4)]


@pytest.fixture(scope="module")
def together(people):
    return ActivitySegmenter().fit_analyse(people)


def test_states_and_their_number_are_shared_by_everyone(together):
    assert set(together.states.activity) == set(together.windows.label)
    assert together.comparison.ari["hmm"] > 0.9
    assert "matched across the recordings" in together.report()


def test_a_saved_model_names_a_new_persons_activities(together, people, tmp_path):
    fastmix.save(together.segmenter, tmp_path / "model.npz")
    saved = fastmix.load(tmp_path / "model.npz")
    windows = saved.analyse([person(9)]).windows
    assert (windows.activity == windows.label).mean() > 0.9
    before = together.windows.query("recording == 'person 2'")
    assert saved.analyse([people[2]]).windows.hmm.tolist() == before.hmm.tolist()


def test_files_of_one_activity_each_are_not_matched(walk):
    files = [
        Recording(name, np.arange(np.sum(own)) / 50, walk.acceleration[own], walk.labels[own])
        for name in sorted(set(walk.labels))
        for own in [walk.labels == name]
    ]
    found = ActivitySegmenter(5).fit_analyse(files)
    assert not found.segmenter.model_.matched_
    assert found.comparison.ari["hmm"] > 0.9


def test_more_states_than_the_recordings_show_are_still_found(people):
    short = [
        replace(r, time=r.time[:9000:2], acceleration=r.acceleration[:9000:2], labels=None)
        for r in people[:2]
    ]
    assert ActivitySegmenter(40).fit(short).model_.n_states_ == 40


def test_changes_in_cost_equal_those_of_the_cost_itself():
    random = np.random.default_rng(0)
    n_states, n_clusters = 5, 3
    shares, costs = random.random((1, n_states)), random.random((1, n_states, n_clusters))
    apart = np.triu(random.random((n_states, n_states)), 1)
    sets = matching.StateSets(np.zeros((1, n_states, 1)), shares, (apart + apart.T)[None])

    def cost(clusters):
        joins = (
            shares[0, i] * shares[0, j] * apart[i, j] / shares[0, clusters == clusters[i]].sum()
            for i, j in combinations(range(n_states), 2)
            if clusters[i] == clusters[j]
        )
        return costs[0, range(n_states), clusters].sum() + sum(joins)

    clusters = np.array([0, 1, 0, 0, 2])
    moves, swaps = matching._changes_in_cost(sets, clusters[None], costs)
    for state, cluster in np.ndindex(n_states, n_clusters):
        moved = np.where(np.arange(n_states) == state, cluster, clusters)
        assert_allclose(moves[0, state, cluster], cost(moved) - cost(clusters), atol=1e-12)
    for i, j in np.ndindex(n_states, n_states):
        swapped = clusters.copy()
        swapped[[i, j]] = clusters[[j, i]]
        assert_allclose(swaps[0, i, j], cost(swapped) - cost(clusters), atol=1e-12)


def test_real_cohorts(real_data):
    scores = []
    for folder in sorted(real_data.glob("cohorts/*/")):
        windows = ActivitySegmenter(6).fit_analyse(read_recordings(folder)).windows
        scores.append(adjusted_rand_score(windows.label, windows.hmm))
    assert np.mean(scores) > 0.73
