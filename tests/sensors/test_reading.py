import contextlib
import json
import re
import sys
import zipfile

import numpy as np
import pytest
from numpy.testing import assert_allclose

from fastmix.sensors import read_recordings
from fastmix.sensors._reading import members

G = 9.80665
TIME = np.arange(400) / 50
LINEAR = np.column_stack([np.sin(9 * TIME), 0.5 * np.cos(9 * TIME), 0.2 * np.sin(20 * TIME)])
TOTAL = LINEAR + np.array([0, 0, G])
IOS = ["Time (s)", "X (m/s^2)", "Y (m/s^2)", "Z (m/s^2)"]
METAWEAR = "_MetaWear_2024-01-31T09.15.30.000_A0B1_Accelerometer_12.500Hz_1.4.4.csv"
CLOCK = '"event","experiment time"\n"START",0\n"PAUSE",3.51\n"START",3.51\n"PAUSE",8\n'


def phyphox(kind="Acceleration", unit="m/s^2"):
    return ["Time (s)", *(f"{kind} {axis} ({unit})" for axis in "xyz")]


def text_of(header=None, *columns, separator=",", decimal="."):
    rows = np.column_stack(columns or (TIME, TOTAL))
    lines = [separator.join(f'"{name}"' for name in header or phyphox())]
    lines += [separator.join(f"{v:.15E}".replace(".", decimal) for v in row) for row in rows]
    return "\n".join(lines) + "\n"


def put(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    return folder


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in files.items():
            archive.writestr(name, text)
    return path


def read_one(folder, text, name="walk.csv", **options):
    [recording] = read_recordings(put(folder, {name: text}) / name, **options)
    return recording


@pytest.mark.parametrize("marks", [",.", "\t.", ";.", "\t,", ";,"])
def test_phyphox_dialects(tmp_path, marks):
    recording = read_one(tmp_path, text_of(separator=marks[0], decimal=marks[1]))
    assert_allclose(recording.time, TIME)
    assert_allclose(recording.acceleration, TOTAL, atol=1e-12)
    assert recording.has_gravity
    assert recording.labels is None


@pytest.mark.parametrize(
    ("header", "values", "has_gravity"),
    [
        ("Time (s)|" + "|".join(phyphox("Linear Acceleration")[1:]), LINEAR, False),
        ("TIME (S)|ACCELERATION X (M/S²)|ACCELERATION Y (M/S²)|ACCELERATION Z (M/S²)", TOTAL, True),
        ("Zeit (s)|" + "|".join(phyphox("Beschleunigung")[1:]), TOTAL, True),
        ("|".join(phyphox()), LINEAR, False),
        ("|".join(IOS), LINEAR, False),
        ("|".join(phyphox(unit="cm/s²")), TOTAL * 100, True),
        ("|".join(phyphox(unit="ft/s^2")), TOTAL / 0.3048, True),
        ("t|x|y|z", TOTAL, True),
        ("t|x|y|z", TOTAL / G, True),
        ("t|x|y|z", TOTAL / G * 1000, True),
        ("timestamp|x-axis|y-axis|z-axis", TOTAL, True),
        ("time|acc_x [g]|acc_y [g]|acc_z [g]", TOTAL / G, True),
        ("time|accx|accy|accz", TOTAL, True),
        ("time_s|accel_x_g|accel_y_g|accel_z_g", TOTAL / G, True),
        ("time|xAcc|yAcc|zAcc", TOTAL, True),
        ("time|ACCELERATIONX|ACCELERATIONY|ACCELERATIONZ", TOTAL, True),
        ("time|ax|ay|az", LINEAR, False),
        ("time|ax|ay|az", TOTAL, True),
        ("time|gFx|gFy|gFz|ax|ay|az|wx|wy|wz", np.c_[TOTAL / G, LINEAR, LINEAR], True),
        ("time|gyro_x|gyro_y|gyro_z|acc_x|acc_y|acc_z", np.c_[LINEAR, TOTAL], True),
        ("time|gx|gy|gz|ax|ay|az", np.c_[LINEAR, TOTAL], True),
        ("time|seconds_elapsed|z|y|x", np.c_[TIME, LINEAR[:, ::-1]], False),
    ],
)
def test_axes_unit_and_gravity_are_recognised(tmp_path, header, values, has_gravity):
    recording = read_one(tmp_path, text_of(header.split("|"), TIME, values))
    assert recording.has_gravity == has_gravity
    assert_allclose(recording.time, TIME)
    assert_allclose(recording.acceleration, TOTAL if has_gravity else LINEAR, atol=1e-9)


def test_options_name_what_a_file_does_not(tmp_path):
    text = text_of(["when", "c", "b", "a"], TIME * 1000, LINEAR[:, ::-1] / G)
    options = {"time_column": "When", "time_unit": "ms", "axes": ["a", "b", "c"], "unit": "g"}
    recording = read_one(tmp_path, text, **options)
    assert_allclose(recording.time, TIME)
    assert_allclose(recording.acceleration, LINEAR, atol=1e-12)


IOS_EXPORT = {
    "Linear Accelerometer.csv": text_of(IOS, TIME, LINEAR),
    "Accelerometer.csv": text_of(IOS, TIME, TOTAL),
    "Gyroscope.csv": text_of(["Time (s)", "X (rad/s)", "Y (rad/s)", "Z (rad/s)"], TIME, LINEAR),
    "Gravity.csv": text_of(IOS, TIME, TOTAL - LINEAR),
    "Location.csv": "",
    "meta/time.csv": CLOCK,
    "meta/device.csv": "property,value\n",
}


@pytest.mark.parametrize("form", ["folder", "zip", "zipped folder", "glob"])
def test_one_export_is_one_recording(tmp_path, form):
    folder = put(tmp_path / "run", IOS_EXPORT)
    path = {
        "folder": folder,
        "glob": sorted(folder.glob("*.csv")),
        "zip": zipped(tmp_path / "a.zip", IOS_EXPORT | {"__MACOSX/._Accelerometer.csv": "\0"}),
        "zipped folder": zipped(tmp_path / "b.zip", {f"r/{k}": v for k, v in IOS_EXPORT.items()}),
    }[form]
    [recording] = read_recordings(path)
    assert_allclose(recording.acceleration, TOTAL, atol=1e-12)
    assert recording.pauses.tolist() == [3.51, 8]
    assert "Gyroscope.csv" in recording.source.notes[0]


def test_a_file_named_alone_keeps_its_pauses(tmp_path):
    [recording] = read_recordings(put(tmp_path, IOS_EXPORT) / "Linear Accelerometer.csv")
    assert not recording.has_gravity
    assert recording.pauses.tolist() == [3.51, 8]


@pytest.mark.parametrize(
    ("name", "values"), [("TotalAcceleration", TOTAL), ("AccelerometerUncalibrated", -TOTAL / G)]
)
def test_sensor_logger_prefers_gravity(tmp_path, name, values):
    def table(xyz):
        header = ["time", "seconds_elapsed", "z", "y", "x"]
        return text_of(header, 1.7e18 + TIME * 1e9, TIME, xyz[:, ::-1])

    files = {"Accelerometer.csv": table(LINEAR), f"{name}.csv": table(values)}
    files |= {"Gravity.csv": table(TOTAL - LINEAR), "Gyroscope.csv": table(LINEAR), "Tags.csv": ""}
    [recording] = read_recordings(put(tmp_path, files))
    assert_allclose(recording.acceleration, TOTAL, atol=1e-9)


def workbook(path, sheets):
    space = "http://schemas.openxmlformats.org"
    link = f"{space}/officeDocument/2006/relationships"
    files, entries, links = {}, "", ""
    for i, (name, text) in enumerate(sheets.items(), start=1):
        rows = "".join(
            "<row>"
            + "".join(
                f'<c t="inlineStr"><is><t>{cell[1:-1]}</t></is></c>'
                if cell[0] == '"'
                else f"<c><v>{cell}</v></c>"
                for cell in line.split(",")
            )
            + "</row>"
            for line in text.splitlines()
        )
        files[f"xl/worksheets/{i}.xml"] = f"<worksheet><sheetData>{rows}</sheetData></worksheet>"
        entries += f'<sheet name="{name}" sheetId="{i}" r:id="r{i}"/>'
        links += f'<Relationship Id="r{i}" Type="{link}/worksheet" Target="worksheets/{i}.xml"/>'
    files["xl/workbook.xml"] = f'<workbook xmlns:r="{link}"><sheets>{entries}</sheets></workbook>'
    files["xl/_rels/workbook.xml.rels"] = f"<Relationships>{links}</Relationships>"
    root = f'<Relationship Id="r" Type="{link}/officeDocument" Target="xl/workbook.xml"/>'
    return zipped(path, files | {"_rels/.rels": f"<Relationships>{root}</Relationships>"})


def test_workbook(tmp_path):
    sheets = {name[:-4]: IOS_EXPORT[name] for name in list(IOS_EXPORT)[:3]}
    [recording] = read_recordings(workbook(tmp_path / "a.xlsx", sheets | {"Metadata Time": CLOCK}))
    assert recording.name == "a.xlsx"
    assert_allclose(recording.acceleration, TOTAL, atol=1e-12)
    assert recording.pauses.tolist() == [3.51, 8]


def test_a_vast_sheet_is_refused_before_it_is_loaded(tmp_path):
    sheet = {"xl/worksheets/sheet1.xml": '<worksheet><dimension ref="A1:AW1048576"/>'}
    with pytest.raises(ValueError, match="cell AW1048576, past the limit"):
        read_recordings(zipped(tmp_path / "a.xlsx", sheet))


@pytest.mark.skipif(sys.platform != "linux", reason="other systems refuse such names")
def test_any_file_name_gives_a_name_and_label_that_can_be_written(tmp_path):
    files = dict.fromkeys(["caf\udce9.csv", "sit.csv"], text_of())
    recording = read_recordings(put(tmp_path, files))[0]
    assert (recording.name, recording.labels[0]) == ("caf?.csv", "caf?")


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        (["Walking_1.csv", "sit (2).csv", "walking 2.csv"], ["Walking", "sit", "Walking"]),
        (["run/1.csv", "walk/1.csv", "walk/2.csv"], ["run", "walk", "walk"]),
        (["ann/run.csv", "ann/sit.csv", "bo/run.csv"], ["run", "sit", "run"]),
        (["Run_2020-06-03_15-13/Raw Data.csv", "Sit_2020-06-03/Raw Data.csv"], ["Run", "Sit"]),
        (["day1.csv", "day2.csv"], [None, None]),
        (["Monday.csv", "Tuesday 2.csv"], [None, None]),
        (["user1_exp1.csv", "user2_exp3.csv"], [None, None]),
        (["TAS1H301 (2019-09-17)RAW.csv", "MOS2E221 (2019-09-18)RAW.csv"], [None, None]),
        ([f"{name}{METAWEAR}" for name in ("run", "sit")], ["run", "sit"]),
        ([f"A-{name}-heavy{METAWEAR}" for name in ("bench", "row")], [None, None]),
        (["data.csv", "run.csv", "sit.csv"], [None, "run", "sit"]),
        (["alice.csv", "bob.csv"], [None, None]),
        (["alice.csv", "bob.csv", "running.csv"], [None, None, None]),
        (["left_wrist.csv", "right_ankle.csv"], [None, None]),
        (["alice/data.csv", "bob/data.csv"], [None, None]),
        (["alice_walking.csv", "bob_walking.csv"], [None, None]),
        (["ann_run.csv", "ann_sit.csv", "run-bo.csv", "sit-bo.csv"], ["run", "sit", "run", "sit"]),
        (["run/alice.csv", "sit/alice.csv", "sit/bob.csv"], ["run", "sit", "sit"]),
        (["Gehen.csv", "Kraftraum.csv"], ["Gehen", "Kraftraum"]),
        (["playing_piano.csv", "walkUpstairs.csv"], ["playing_piano", "walkUpstairs"]),
    ],
)
def test_labels_from_names(tmp_path, names, labels):
    recordings = read_recordings(put(tmp_path, dict.fromkeys(names, text_of())))
    assert [r.labels if r.labels is None else r.labels[0] for r in recordings] == labels
    assert len({r.name for r in recordings}) == len(names)


def test_empty_cells_and_late_rows_are_mended_and_noted(tmp_path):
    text = "time,x,y,z,Activity\n0,0,0,9.8,Sit\n2,0,2,9.8,sit\n1,0,1,9.8,\n3,,0,9.8,sit\n"
    recording = read_one(tmp_path, text)
    assert recording.acceleration[:, 1].tolist() == [0, 1, 2]
    assert recording.labels.tolist() == ["Sit", "", "Sit"]
    assert re.search("empty.*: 1.*backwards: 1", " ".join(recording.source.notes))


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.csv", "", "empty"),
        ("a.csv", text_of().split("\n")[0], "no rows"),
        ("a.csv", text_of()[:-30], "cut short"),
        ("a.csv", text_of(["t", "x", "y", "z"], TIME, LINEAR), "ambiguous.*--unit"),
        ("a.csv", text_of(IOS, TIME, TOTAL / 2), "ambiguous.*--gravity"),
        ("a.csv", text_of(None, TIME, TOTAL / G), "look like g"),
        ("a.csv", text_of(phyphox(unit="g")), "says g, but the values look like m/s"),
        ("a.csv", text_of(None, TIME, TOTAL * 26), "steady part is 26 g"),
        ("a.csv", text_of(None, TIME * 0 + 1.7e9, TOTAL), "400 rows share one time"),
        ("a.csv", text_of(None, TIME // 4 * 60, TOTAL), "200 rows share one time"),
        ("a.csv", text_of([*IOS, "Subject"], TIME, TOTAL, np.arange(400) % 2), "alternate"),
        (
            "a.csv",
            text_of([*IOS, "node"], TIME, TOTAL * (-1) ** np.c_[:400], np.arange(400) % 2),
            "alternate between values of 'node'",
        ),
        (
            "a.csv",
            text_of(["Phone time", *IOS[1:], "sensor time [ns]"], TIME, TOTAL, TIME),
            "Phone time, sensor time.*--time-column",
        ),
        (
            "Headphone.csv",
            text_of(
                [
                    "seconds_elapsed",
                    *(f"{n}{a}" for n in ("acceleration", "gravity") for a in "XYZ"),
                ],
                *(TIME, LINEAR / G, TOTAL - LINEAR),
            ),
            "Metadata.csv.*--unit",
        ),
        ("a.csv", text_of(None, TIME, TOTAL * 1e9), "beyond 1000 g"),
        ("a.csv", text_of(["n", "x", "y", "z"]), "no time column.*--rate"),
        ("a.csv", text_of(None, TIME % 4, TOTAL), "starts again at line 202"),
        (
            "a.csv",
            text_of([*phyphox("Hip acc"), *phyphox("Arm acc")[1:]], TIME, TOTAL, TOTAL),
            "several sets of axes",
        ),
        ("a.zip", "PK", "cut short"),
        ("a.xls", "", "empty"),
        ("a.xlsx", "text", "not a .xlsx"),
    ],
    ids=lambda value: value[:20],
)
def test_a_bad_file_is_refused_by_name_even_among_good_ones(tmp_path, name, text, cause):
    with pytest.raises(ValueError, match=f"{name}: .*{cause}") as refusal:
        read_recordings(put(tmp_path, {"good.csv": text_of(), name: text}))
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.csv", text_of(phyphox("Magnetic Field", "µT"))),
        ("a.csv", text_of(["t", "X (rad/s)", "Y (rad/s)", "Z (rad/s)"])),
        ("Gyroscope.csv", text_of(["t", "x", "y", "z"])),
        ("walk_Gravity.csv", text_of(IOS)),
        ("Gravity.csv", text_of()),
        ("a.csv", text_of(["t", "X [G]", "Y [G]", "Z [G]"], TIME, TOTAL / G)),
        ("a.csv", text_of(phyphox("Mag", "mG"), TIME, TOTAL / G * 1000)),
        ("imu_MAG_left.csv", text_of(["t", "x", "y", "z"], TIME, TOTAL / G)),
        ("a.csv", text_of(["t", "W", "X", "Y", "Z"], TIME, 0 * TIME, TOTAL / G)),
        ("hip-quat-2.csv", text_of(["t", "x", "y", "z", "s"], TIME, TOTAL / G, 0 * TIME)),
    ],
    ids=lambda value: value[:20],
)
def test_another_sensor_is_refused_alone_and_passed_over_among_others(tmp_path, name, text):
    put(tmp_path, {"good.csv": text_of(), name: text})
    with pytest.raises(ValueError, match=f"{name}: it is not an accelerometer"):
        read_recordings(tmp_path / name)
    [recording] = read_recordings(tmp_path)
    assert recording.name == "good.csv"
    assert name in recording.source.notes[0]


def test_a_gravity_sensor_is_known_by_its_constant_size(tmp_path):
    turning = G * TOTAL / np.linalg.norm(TOTAL, axis=1, keepdims=True)
    with pytest.raises(ValueError, match="gravity sensor"):
        read_one(tmp_path, text_of(None, TIME, turning), "Raw Data.csv")


def axes_of(*names):
    return [f"{name}{axis}" for name in names for axis in "XYZ"]


@pytest.mark.parametrize(
    ("name", "header", "values", "metadata"),
    [
        ("Accelerometer", ["x", "y", "z"], -LINEAR, "ios,false"),
        ("Accelerometer", ["x", "y", "z"], LINEAR, "ios,true"),
        ("WatchAccelerometer", ["x", "y", "z"], LINEAR, "android,false"),
        ("WristMotion", axes_of("acceleration", "gravity"), -np.c_[LINEAR, TOTAL - LINEAR] / G, ""),
        ("WristMotion", axes_of("acceleration", "gravity"), np.c_[LINEAR, TOTAL - LINEAR], ""),
        (
            "Headphone",
            axes_of("acceleration", "gravity"),
            -np.c_[LINEAR / G, TOTAL - LINEAR],
            "ios,false",
        ),
        ("all", axes_of("accelerometer_", "totalAcceleration_"), np.c_[LINEAR, TOTAL], ""),
    ],
)
def test_sensor_logger_has_one_unit_and_sign(tmp_path, name, header, values, metadata):
    if metadata:
        put(tmp_path, {"Metadata.csv": f"version,platform,standardisation\n3,{metadata}\n"})
    text = text_of(["time", "seconds_elapsed", *header], 1.7e18 + TIME * 1e9, TIME, values)
    recording = read_one(tmp_path, text, f"{name}.csv", timezone="Europe/Paris")
    assert recording.has_gravity == (len(header) == 6)
    assert_allclose(recording.acceleration, TOTAL if recording.has_gravity else LINEAR, atol=1e-9)
    assert recording.epoch == pytest.approx(1.7e9, abs=1e-3)


def headless(*columns, end=""):
    return "".join(",".join(map(str, row)) + f"{end}\n" for row in np.column_stack(columns))


@pytest.mark.parametrize(
    ("text", "options"),
    [
        (text_of(["x", "y", "z"], TOTAL), {"rate": 50}),
        (
            text_of(axes_of("userAcceleration.", "gravity."), -LINEAR / G, LINEAR / G - TOTAL / G),
            {"rate": 50},
        ),
        (headless(TOTAL), {"rate": 50}),
        (headless(TOTAL, end=";"), {"rate": 50}),
        (headless(TIME, TOTAL, end=","), {}),
        (headless(np.arange(400), TOTAL), {"rate": 50}),
        (headless(TIME, TOTAL), {}),
        (headless(TIME, TOTAL), {"rate": 10}),
        (headless(TOTAL, TIME // 4), {"rate": 50, "axes": "123"}),
        (headless(TIME, 40 * TOTAL + 512), {"scale": 1 / 40, "offset": 512}),
    ],
    ids=lambda value: str(value)[:20],
)
def test_tables_without_times_headings_or_units(tmp_path, text, options):
    recording = read_one(tmp_path, text, **options)
    assert_allclose(recording.time, TIME)
    assert_allclose(recording.acceleration, TOTAL, atol=1e-9)


def test_lost_samples_leave_a_gap_in_a_table_without_times(tmp_path):
    values = np.where((abs(TIME - 4) < 1)[:, None], np.nan, TOTAL)
    assert_allclose(read_one(tmp_path, headless(values), rate=50).time, TIME[abs(TIME - 4) >= 1])


def test_the_first_of_four_columns_is_a_time_only_if_it_looks_like_one(tmp_path):
    with pytest.raises(ValueError, match="--axes"):
        read_one(tmp_path, headless(TOTAL, TIME // 4), rate=50)


def test_spreadsheet_days_are_dates(tmp_path):
    text = headless(45322.5 + TIME / 86400, TOTAL)
    recording = read_one(tmp_path, text, time_unit="days", timezone="Europe/Paris")
    assert recording.epoch + recording.time[0] == 1706698800  # 2024-01-31 11:00 UTC


@pytest.mark.parametrize(
    "options",
    [{"rate": 0}, {"scale": 0}, {"offset": np.nan}, {"scale": 1, "unit": "g"}, {"timezone": "x"}],
)
def test_bad_options_are_refused(tmp_path, options):
    with pytest.raises(ValueError, match=next(iter(options)).removeprefix("time")):
        read_one(tmp_path, text_of(), **options)


@pytest.mark.parametrize(
    ("filler", "steps_per_g", "n_rows"),
    [([0, 0, 0], 256, 800), ([0.25, 0, 1], 256, 800), ([0.25, 0, 1], 64, 2800)],
)
def test_filler_is_left_out_unless_the_sensor_is_too_coarse_to_flicker(
    tmp_path, filler, steps_per_g, n_rows
):
    moving = np.round(TOTAL / G * steps_per_g) / steps_per_g
    values = np.vstack([moving, np.tile(filler, (2000, 1)), moving])
    recording = read_one(tmp_path, text_of(["t", "x", "y", "z"], np.arange(2800) / 50, values))
    assert len(recording.time) == n_rows
    assert recording.idle == (((8, 47.98),) if n_rows == 800 else ())
    assert_allclose(recording.acceleration[-400:], G * moving)


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_names_in_a_zip_without_the_utf8_flag(tmp_path, encoding):
    name = "Fußgänger".encode(encoding)
    path = zipped(tmp_path / "a.zip", {"N" * len(name) + ".csv": text_of()})
    path.write_bytes(path.read_bytes().replace(b"N" * len(name), name))
    assert read_recordings(path)[0].name == "Fußgänger.csv"


def test_a_broken_accelerometer_is_not_replaced_by_the_linear_one(tmp_path):
    with pytest.raises(ValueError, match=r"Accelerometer\.csv: the file is empty"):
        read_recordings(put(tmp_path, IOS_EXPORT | {"Accelerometer.csv": ""}))


def test_zips_that_are_too_large_or_damaged(tmp_path, monkeypatch):
    path = zipped(tmp_path / "a.zip", {"Raw Data.csv": text_of()})
    data = bytearray(path.read_bytes())
    data[2000:2010] = bytes(10)
    (tmp_path / "b.zip").write_bytes(data)
    with pytest.raises(ValueError, match=r"b\.zip.*damaged"):
        read_recordings(tmp_path / "b.zip")
    monkeypatch.setattr(members, "MAX_ZIP_BYTES", 1000)
    with pytest.raises(ValueError, match=r"a\.zip: .*past the limit"):
        read_recordings(path)


def test_a_unit_is_for_the_files_that_state_none(tmp_path):
    files = {"a.csv": text_of(phyphox("Linear Acceleration"), TIME, LINEAR)}
    files["b.csv"] = text_of(["t", "x", "y", "z"], TIME * 1000, LINEAR / G)
    for recording in read_recordings(put(tmp_path, files), unit="g", time_unit="ms"):
        assert_allclose(recording.time, TIME)
        assert_allclose(recording.acceleration, LINEAR, atol=1e-9)


def test_a_unit_mends_a_wrong_header(tmp_path):
    recording = read_one(tmp_path, text_of(phyphox(unit="g")), unit="m/s^2")
    assert_allclose(recording.acceleration, TOTAL, atol=1e-9)
    assert recording.source.notes == ["The header says g; read as m/s^2."]


@pytest.mark.parametrize("rounding", [0.1, 1])
def test_rounded_times_are_spread_out_and_keep_their_gaps(tmp_path, rounding):
    time = (np.r_[23:620, 1037:1510]) / 50
    rounded = np.floor(time / rounding + 1e-9) * rounding
    recording = read_one(tmp_path, text_of(None, rounded, np.resize(TOTAL, (len(time), 3))))
    assert_allclose(recording.time, time, atol=1e-9)
    assert "rounded" in recording.source.notes[0]


def test_named_axes_do_not_make_other_sensors_recordings(tmp_path):
    [recording] = read_recordings(put(tmp_path, IOS_EXPORT), axes=["x", "y", "z"])
    assert_allclose(recording.acceleration, TOTAL, atol=1e-12)


def test_an_unpacked_export_is_its_own_folder(tmp_path):
    for name in ("run", "sit"):
        put(tmp_path / name, IOS_EXPORT)
    assert [r.labels[0] for r in read_recordings(tmp_path, labels="folder")] == ["run", "sit"]


def test_linked_folders_are_read_once(tmp_path):
    put(tmp_path, {"all/a.csv": text_of(), "elsewhere/b.csv": text_of()})
    with contextlib.suppress(OSError):
        (tmp_path / "all/link").symlink_to(tmp_path / "elsewhere")
    if not (tmp_path / "all/link").exists():
        pytest.skip("this system makes no symbolic links, or needs a privilege for them")
    (tmp_path / "all/loop").symlink_to(tmp_path / "all")
    assert [r.name for r in read_recordings(tmp_path / "all")] == ["a.csv", "b.csv"]


def test_real_exports(real_data):
    for name, expected in json.loads((real_data / "phone/expected.json").read_text()).items():
        path = real_data / "phone/formats" / name
        if expected["accel_columns"] is None or name.endswith("Gravity.csv"):
            with pytest.raises(ValueError, match="not an accelerometer"):
                read_recordings(path)
            if not expected["accel_columns"]:
                continue
        [recording] = read_recordings(path, axes="xyz" if name.endswith("Gravity.csv") else None)
        assert len(recording.time) == expected["rows"], name
        assert recording.has_gravity == expected["gravity_included"], name
        ends = [expected["t_first_s"], expected["t_last_s"]]
        assert_allclose(recording.time[[0, -1]], ends, rtol=1e-12, err_msg=name)
        mean = recording.acceleration.mean(axis=0) / (G if expected["unit"] == "g" else 1)
        assert_allclose(mean, expected["mean_xyz"], rtol=1e-9, err_msg=name)


def test_names_that_are_not_taken_as_labels_can_be_asked_for(tmp_path):
    put(tmp_path, dict.fromkeys(["kata.csv", "kumite.csv"], text_of()))
    assert "--labels file" in read_recordings(tmp_path)[0].source.notes[-1]
    assert [r.labels[0] for r in read_recordings(tmp_path, labels="file")] == ["kata", "kumite"]


@pytest.mark.parametrize(
    ("name", "header"),
    [
        ("Polar_ACC.csv", ["t", "X [G]", "Y [G]", "Z [G]"]),
        ("a.csv", phyphox("Accel", "G")),
        ("magnus.csv", ["t", "x", "y", "z"]),
    ],
)
def test_what_only_resembles_a_magnetometer_is_read(tmp_path, name, header):
    recording = read_one(tmp_path, text_of(header, TIME, TOTAL / G), name)
    assert_allclose(recording.acceleration, TOTAL, atol=1e-9)


def test_txt_tables_are_found_in_a_folder_and_other_text_is_passed_over(tmp_path):
    files = {"hip.txt": text_of(), "README.txt": "Worn on the hip.\n", "empty.txt": ""}
    put(tmp_path, files | {"spans.txt": "0,250,1\n250,400,2\n"})
    (tmp_path / "licence.txt").write_bytes(b"\xa9 2024")
    [recording] = read_recordings(tmp_path)
    assert_allclose(recording.acceleration, TOTAL, atol=1e-9)
    assert "README.txt" in recording.source.notes[0]


@pytest.mark.parametrize(
    "line", ["// Update Rate: 50.0Hz", "# Sampling frequency (Hz) = 50", "Sample rate,50 Hz"]
)
@pytest.mark.parametrize("counter", ["Counter", "SampleTimeFine"])
def test_a_rate_above_the_header_times_the_rows(tmp_path, line, counter):
    text = text_of([counter, "Acc_X", "Acc_Y", "Acc_Z"], 200 * np.arange(400), TOTAL)
    assert_allclose(read_one(tmp_path, f"// Filter: 5 Hz\n{line}\n{text}").time, TIME)


@pytest.mark.parametrize("unit", [" (g)", ""])
def test_a_turning_sensor_has_gravity(tmp_path, unit):
    in_g = np.c_[np.sin(6 * TIME), 0 * TIME, np.cos(6 * TIME)] + 0.05 * LINEAR
    recording = read_one(tmp_path, text_of(["t", *(axis + unit for axis in "xyz")], TIME, in_g))
    assert recording.has_gravity
    assert_allclose(recording.acceleration, G * in_g, atol=1e-9)


@pytest.mark.parametrize(
    "pattern",
    ["2024-01-31 09:15:{:02}:{:03}", "31-Jan-24 09:15:{:02}.{:03}", "31/1/24 9:15:{:02}:{}"],
)
def test_dates_with_milliseconds_after_a_colon_or_a_named_month(tmp_path, pattern):
    stamps = [pattern.format(*divmod(20 * row, 1000)) for row in range(400)]
    recording = read_one(tmp_path, "time,x,y,z\n" + headless(stamps, TOTAL))
    assert_allclose(recording.time - 1706692500, TIME, atol=1e-6)


def test_headphones_in_g_have_apples_signs(tmp_path):
    header = ["seconds_elapsed", *axes_of("acceleration", "gravity")]
    text = text_of(header, TIME, -LINEAR / G, LINEAR - TOTAL)
    assert_allclose(
        read_one(tmp_path, text, "Headphone.csv", unit="g").acceleration, TOTAL, atol=1e-9
    )
