from itertools import pairwise

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from simulated_town import (
    FORK,
    GYM,
    HOME,
    SHOP,
    WORK,
    commutes,
    degrees,
    drive,
    metres_apart,
    node_id,
    place_at,
    write_osm,
)

import fastmix
from fastmix.routes import RouteModel, read_map

STREET = {"highway": "residential"}


@pytest.fixture(scope="module")
def grid(tmp_path_factory):
    return read_map(write_osm(tmp_path_factory.mktemp("map") / "grid.osm"))


def osm_nodes(road_map, roads):
    assert_array_equal(roads[1:, 0], roads[:-1, 1])
    ids = road_map.osm_ids[np.r_[roads[0, 0], roads[:, 1]]]
    return ids[ids > 0].tolist()


@pytest.mark.parametrize("interval", [1, 5, 15])
def test_matching_recovers_noisy_drives(grid, interval):
    random = np.random.default_rng(interval)
    driven = matched = recovered = 0
    for seed in range(10):
        corners = np.cumsum([HOME, *random.permutation([(200, 0), (0, 200)] * 8)], axis=0)
        trip = drive(corners, seed=seed, noise=10, interval=interval)
        truth = set(pairwise(node_id(*corner) for corner in corners))
        found = set(pairwise(osm_nodes(grid, grid.match(trip))))
        driven, matched = driven + len(truth), matched + len(found)
        recovered += len(truth & found)
    assert recovered / driven > 0.9
    assert recovered / matched > 0.9


def test_online_matching_gives_a_connected_path(grid):
    trip, matcher = drive([HOME, FORK, WORK], noise=10), grid.matcher(lag=3)
    roads = [r for t, p in zip(trip.time, trip.points, strict=True) for r in matcher.push(t, p)]
    truth = [node_id(x, 0) for x in range(200, 3000, 200)] + [node_id(*FORK), node_id(3000, 200)]
    assert " ".join(map(str, truth)) in " ".join(map(str, osm_nodes(grid, np.array(roads))))


def test_one_way_tags_choose_between_carriageways(tmp_path):
    south, north = ([(x, y) for x in range(0, 1001, 200)] for y in (0, 12))
    ways = [(STREET | {"oneway": "yes"}, south), (STREET | {"oneway": "-1"}, north)]
    road_map = read_map(write_osm(tmp_path / "dual.osm", ways))
    east = osm_nodes(road_map, road_map.match(drive([(0, 8), (1000, 8)], noise=1)))
    west = osm_nodes(road_map, road_map.match(drive([(1000, 4), (0, 4)], noise=1)))
    assert max(east) < 10**6 <= min(west)


def test_bends_are_kept_and_paths_are_optional(tmp_path):
    ways = [
        (STREET, [(0, 0), (50, 1), (100, 0), (100, 100)]),
        ({"highway": "footway"}, [(0, 0), (0, 100)]),
        ({"building": "yes"}, [(0, 0), (-50, 0)]),
    ]
    path = write_osm(tmp_path / "bend.osm", ways)
    assert (len(read_map(path).roads), len(read_map(path, paths=True).roads)) == (2, 3)


def test_unusable_maps_are_named(tmp_path):
    path = write_osm(tmp_path / "grid.osm")
    with pytest.raises(ValueError, match=r"grid\.osm: it has no roads near these trips"):
        read_map(path, near=[drive([HOME, FORK], centre=(-33.9, 18.4))])
    for name in ("broken.osm", "broken.osm.pbf", "broken.txt"):
        (tmp_path / name).write_text("<osm")
        with pytest.raises(ValueError, match=f"{name}: it is not a readable OpenStreetMap file"):
            read_map(tmp_path / name)
    with pytest.raises(FileNotFoundError):
        read_map(tmp_path / "absent.osm")


def test_a_model_on_a_map_follows_its_streets_and_carries_on_off_it(grid, tmp_path):
    errands = [drive([HOME, (-1400, 0), SHOP], seed=seed) for seed in range(100, 106)]
    fastmix.save(RouteModel(road_map=grid).fit(commutes(6) + errands), tmp_path / "model")
    model = fastmix.load(tmp_path / "model")
    assert model.predict(drive([HOME, (-1400, 0), (-1400, 400)])).place == place_at(model, SHOP)
    assert model.predict(drive([HOME, FORK, (3000, -900)])).place == place_at(model, GYM)

    route = model.predict(drive([HOME, (1500, 0)], seed=99)).route(place_at(model, WORK))
    streets = [(x, 0) for x in range(1400, 3001, 5)] + [(3000, y) for y in range(0, 1700, 5)]
    apart = metres_apart(route[1:-1, None], np.transpose(degrees(streets)))
    assert apart.min(axis=1).max() < 4


NODES = '<node id="{0}" lat="48.851" lon="2.35"/><node id="{1}" lat="48.85" lon="2.35"/>'
WAY = '<way id="9">{}<tag k="highway" v="residential"/></way>'
BY_REFERENCE = WAY.format('<nd ref="{0}"/><nd ref="{1}"/>')
WITH_POSITIONS = WAY.format(NODES.replace("node id", "nd ref"))


@pytest.mark.parametrize("ids", [(1, 2), (2, 1), (-1, 1), (-1, -2)])
@pytest.mark.parametrize("body", [NODES + BY_REFERENCE, BY_REFERENCE + NODES, WITH_POSITIONS])
def test_roads_are_read_wherever_their_nodes_are_and_however_numbered(tmp_path, body, ids):
    (tmp_path / "x.osm").write_text(f'<osm version="0.6">{body.format(*ids)}</osm>')
    road_map = read_map(tmp_path / "x.osm")
    assert_array_equal(road_map.osm_ids[road_map.roads], [ids])
    assert_array_equal(road_map.nodes[road_map.roads[0], 0].round(6), [48.851, 48.85])
