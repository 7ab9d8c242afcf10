"""A town on a 200 m grid, with trips and a map. Positions are metres east and north."""

import numpy as np

from fastmix.routes import Trip

HELSINKI = (60.17, 24.94)
MONDAY = 1_704_067_200  # 2024-01-01 00:00 UTC
HOME, WORK, GYM, SHOP = (0, 0), (3000, 1600), (3000, -1600), (-1400, 1000)
FORK = (3000, 0)
# Speed in m/s, its spread, and the share of time spent waiting.
MODES = {"walk": (1.4, 0.1, 0.0), "bike": (4.5, 0.15, 0.03), "car": (12.0, 0.3, 0.1)}


def degrees(metres, centre=HELSINKI):
    """Go `metres` from `centre` along great circles, by the spherical law of cosines."""
    east, north = np.asarray(metres, float).T
    angle, bearing = np.hypot(east, north) / 6_371_008.8, np.arctan2(east, north)
    lat0, lon0 = np.radians(centre)
    lat = np.arcsin(np.sin(lat0) * np.cos(angle) + np.cos(lat0) * np.sin(angle) * np.cos(bearing))
    turn = np.arctan2(
        np.sin(bearing) * np.sin(angle) * np.cos(lat0), np.cos(angle) - np.sin(lat0) * np.sin(lat)
    )
    return np.degrees(lat), (np.degrees(lon0 + turn) + 180) % 360 - 180


def metres_apart(first, second):
    """The haversine distance between latitudes and longitudes."""
    (a, b), (c, d) = (np.radians(np.moveaxis(np.asarray(x), -1, 0)) for x in (first, second))
    half = np.sin((a - c) / 2) ** 2 + np.cos(a) * np.cos(c) * np.sin((b - d) / 2) ** 2
    return 2 * 6_371_008.8 * np.arcsin(np.sqrt(half))


def travel(corners, mode, random, interval=5):
    corners = np.array(corners, float)
    reached = np.r_[0, np.cumsum(np.linalg.norm(np.diff(corners, axis=0), axis=1))]
    speed, spread, waiting = MODES[mode]
    n = int(4 * reached[-1] / speed / interval) + 9
    speeds = speed * random.lognormal(0, spread, n) * (random.random(n) > waiting)
    gone = np.r_[0, np.cumsum(speeds * interval)]
    gone = np.r_[gone[gone < reached[-1]], reached[-1]]
    return np.stack([np.interp(gone, reached, axis) for axis in corners.T], axis=1)


def journey(legs, time=MONDAY, seed=0, noise=5, centre=HELSINKI, interval=5, labelled=True):
    """Return a trip through `legs`, each a mode and its corners."""
    random = np.random.default_rng(seed)
    parts = [travel(corners, mode, random, interval) for mode, corners in legs]
    modes = np.repeat([mode for mode, _ in legs], [len(part) for part in parts])
    metres = np.concatenate(parts) + random.normal(0, noise, (len(modes), 2))
    clock = time + interval * np.arange(len(modes))
    return Trip(clock, *degrees(metres, centre), modes if labelled else None, name=f"t{seed}")


def drive(corners, time=MONDAY, seed=0, **options):
    return journey([("car", corners)], time, seed, labelled=False, **options)


def commutes(n_days=12, **options):
    """Work in the morning and the gym in the evening, by one road as far as the fork."""
    day = [
        (8, [HOME, FORK, WORK]),
        (16, [WORK, FORK, HOME]),
        (18, [HOME, FORK, GYM]),
        (20, [GYM, FORK, HOME]),
    ]
    return [
        drive(corners, MONDAY + 86400 * d + 3600 * hour, 4 * d + i, **options)
        for d in range(n_days)
        for i, (hour, corners) in enumerate(day)
    ]


def place_at(model, metres, centre=HELSINKI):
    apart = metres_apart(model.places_, degrees(metres, centre))
    assert apart.min() < 30
    return apart.argmin()


def write_trips(path, trips):
    rows = [f"{t.name},{time:.0f},{lat:.6f},{lon:.6f}" for t in trips for time, lat, lon, _ in t]
    path.write_text("\n".join(["trip,time,lat,lon", *rows, ""]))
    return path


def node_id(east, north):
    return 1000 * (round(east / 200) + 100) + round(north / 200) + 100


def write_osm(path, ways=None):
    """Write `ways`, each its tags and points. By default, the whole grid."""
    easts, norths = range(-400, 3401, 200), range(-2000, 2001, 200)
    street = {"highway": "residential"}
    ways = ways or [
        *((street, [(x, y) for x in easts]) for y in norths),
        *((street, [(x, y) for y in norths]) for x in easts),
    ]
    points = sorted({point for _, line in ways for point in line})
    on_grid = {p: node_id(*p) for p in points if p[0] % 200 == p[1] % 200 == 0}
    ids = {p: 10**6 + i for i, p in enumerate(points)} | on_grid
    lines = ['<osm version="0.6">']
    for point in sorted(points, key=ids.get):
        lat, lon = degrees(point)
        lines.append(f'<node id="{ids[point]}" lat="{lat:.7f}" lon="{lon:.7f}"/>')
    for number, (tags, line) in enumerate(ways, 1):
        lines.append(f'<way id="{number}">')
        lines += [f'<nd ref="{ids[point]}"/>' for point in line]
        lines += [f'<tag k="{key}" v="{value}"/>' for key, value in tags.items()]
        lines.append("</way>")
    path.write_text("\n".join([*lines, "</osm>"]))
    return path
