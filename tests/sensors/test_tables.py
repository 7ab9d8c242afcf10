import io

import numpy as np
import pandas as pd
import pytest

from fastmix._tables import open_table, reading, write_csv

CLEAN = "time,x,label\n0.5,-1.25,007\n1.5,2.5,NA\n2.5,,\n"


def table_of(text):
    data = text if isinstance(text, bytes) else text.encode()
    return open_table(lambda: io.BytesIO(data), "t.csv")


def read(text):
    table = table_of(text)
    time, x, label = (table.find(name) for name in ("time", "x", "label"))
    rows = table.read(times=[time], numbers=[x], text=[label])
    return rows[time].tolist(), rows[x].fillna(99).tolist(), rows[label].tolist()


def times(*cells, heading="time", **options):
    table = table_of(f"{heading};x\n" + "".join(f"{cell};1\n" for cell in cells))
    return table.read(times=[heading], numbers=["x"], **options)[heading].tolist()


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.rstrip(),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t").replace(".", ","),
        CLEAN.replace(",", ", "),
        CLEAN.replace(",", ",\t"),
        CLEAN.replace(",", "\t,"),
        CLEAN.replace(",", ";\t").replace(".", ","),
        "time,x,label,my\tnote\n0.5,-1.25,007,a\tb\n1.5,2.5,NA,c\td\n2.5,,,e\tf\n",
        "time,x,label,this;that\n0.5,-1.25,007,a;b\n1.5,2.5,NA,c;d\n2.5,,,e;f\n",
        "time,x,label,note\n0.5,-1.25,007,a\t1\n1.5,2.5,NA,c\t2\n2.5,,,e\t3\n",
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", ",\n").replace("label,", "label"),
        CLEAN.replace("\n", "\n\n  \n,,\n"),
        CLEAN.replace("time,x", " TIME ,X (g)"),
        CLEAN.replace("label\n", "label\ns,g,\n"),
        CLEAN.replace("-", "−"),
        CLEAN.replace("0.5,", "5.000E-1,") + "\t\n",
        CLEAN + "Total,1.25,\n",
        "My walk,,\n,,\nRate,100,\n" + CLEAN,
        "# Exported: 2024-03-13; by me, today\nsep=,\n" + CLEAN,
        f"```csv\n{CLEAN}```\n",
        'time,x,label\n"0,5","-1,25",007\n"1,5","2,5",NA\n"2,5",,\n',
    ],
)
@pytest.mark.parametrize("block_rows", [2, 1000])
def test_every_way_of_saving_reads_alike(text, block_rows, monkeypatch):
    monkeypatch.setattr(reading, "_BLOCK_ROWS", block_rows)
    assert read(text) == ([0.5, 1.5, 2.5], [-1.25, 2.5, 99], ["007", "NA", ""])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("time,x,label\n", "no rows"),
        ("words\nalone\n", "not a table"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        (CLEAN + "3.5,oops,a\n", "column 'x', line 5: 'oops' is not a number"),
        (CLEAN + "3.5,inf,a\n", "line 5: 'inf' is not a finite"),
        (CLEAN + '3.5,"1,234",a\n', "ambiguous"),
        ("time,x,label\n" + "1,996,a\n" * 5 + "2,1.004,a\n", "line 7: '1.004' is ambiguous"),
        (CLEAN + "3.5,1,5,a\n", "line 5: 'a' is beyond"),
        (CLEAN + "3.5,1", "cut short"),
        ("time,label,x\n" + "1.0E0,a,1.5E-1\n" * 20 + "2.0E0,a,1.5", "cut short"),
        ("time,label,x\n" + "1,a,1.5\n" * 20 + "2,a,", "cut short"),
        ("time,x,label\n13:20.5,1,a\n", "line 2: '13:20.5' has no hour"),
        ("time,x,X,label\n1,2,3,a\n", "2 columns are named 'x'"),
    ],
)
def test_bad_tables_are_refused_by_name(text, message):
    with pytest.raises(ValueError, match=f"^t.csv: .*({message})"):
        read(text)


def test_columns_without_a_header_are_numbered():
    table = table_of("0.1 2 3\n0.2 4 5\n")
    assert table.read(numbers=["3"])["3"].tolist() == [3, 5]


@pytest.mark.parametrize(
    "cell",
    [
        "1706709600",
        "1706709600000",
        "1706709600000000",
        "1706709600000000000",
        "2024-01-31T14:00:00Z",
        "2024-01-31 14:00:00",
        "2024-01-31 19:30:00+05:30",
        "2024-01-31 16:00:00.000 UTC+02:00",
        "2024/01/31 14:00",
        "31/01/2024 14:00:00",
        "1/31/2024 2:00:00 PM",
        "1/31/24 14:00",
        "31.01.2024 14:00:00,0",
        "31 Jan 2024 14:00:00",
        "Jan 31, 2024 14:00",
    ],
)
def test_spellings_of_one_moment(cell, monkeypatch):
    monkeypatch.setattr(reading, "_BLOCK_ROWS", 1)
    assert times(cell, cell) == pytest.approx([1706709600] * 2, abs=1e-6, rel=0)


def test_day_and_month_are_settled_by_the_whole_column(monkeypatch):
    monkeypatch.setattr(reading, "_BLOCK_ROWS", 1)
    assert np.diff(times("12/02/2024 10:00", "13/02/2024 10:00")) == [86400]
    assert np.diff(times("02/12/2024 10:00", "02/13/2024 10:00")) == [86400]
    with pytest.raises(ValueError, match="day or the month first"):
        times("01/02/2024 10:00")
    with pytest.raises(ValueError, match=r"line 3.*not a date"):
        times("13/02/2024 10:00", "02/13/2024 10:00")


def test_time_zone_applies_only_to_times_without_one():
    found = times("2024-01-31 15:00", "2024-01-31 14:00Z", timezone="Europe/Paris")
    assert found == [1706709600, 1706709600]
    with pytest.raises(ValueError, match="Unknown time zone"):
        times("1", timezone="Paris")


@pytest.mark.parametrize(
    "cell",
    [
        "20240131T140007Z",
        "20240131T150007+0100",
        "2024-01-31 15:00:07 GMT+1",
        "2024-01-31 19:30:07 UTC+5:30",
        "2024-01-31T09:00:07.000-05",
        "2024-01-31 15:00:07 +0100 CET",
        "2024-01-31T15:00:07+01:00[Europe/Paris]",
        "01/31/2024 02:00:07 PM +00:00",
        "Wed Jan 31 14:00:07 UTC 2024",
        "Wed Jan 31 09:00:07 EST 2024",
        "Wed Jan 31 16:00:07 GMT+02:00 2024",
        "Wed, 31 Jan 2024 06:00:07 -0800",
        "Wed Jan 31 2024 15:00:07 GMT+0100 (Central European Standard Time)",
    ],
)
def test_a_stated_zone_is_applied_once(cell):
    assert times(cell, timezone="America/Detroit") == [1706709607]


def test_an_abbreviation_needs_its_zone():
    with pytest.raises(ValueError, match=r"line 2: '2024-01-31 08:00:07 CST'.*--timezone"):
        times("2024-01-31 08:00:07 CST", timezone="Europe/Paris")


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize(
    ("first", "last"),
    [("00:50", "01:10"), ("00:05", "00:55"), ("01:30", "02:20"), ("23:40", "02:20")],
)
def test_the_hour_that_repeats_is_told_by_the_order_of_rows(first, last, order, monkeypatch):
    monkeypatch.setattr(reading, "_BLOCK_ROWS", 70)
    day = 26 if first > last else 27
    true = pd.date_range(f"2024-10-{day} {first}", f"2024-10-27 {last}", freq="40s", tz="UTC")
    true = true.insert(3, true[3])[::order]
    cells = true.tz_convert("Europe/Paris").strftime("%Y-%m-%d %H:%M:%S")
    assert times(*cells, timezone="Europe/Paris") == [moment.timestamp() for moment in true]


@pytest.mark.parametrize("day", ["2024-03-31", "2024-10-27"])
def test_a_clock_that_ignores_summer_time_stays_even(day):
    cells = pd.date_range(f"{day} 01:00", f"{day} 04:00", freq="30s").astype(str)
    assert set(np.diff(times(*cells, timezone="Europe/Paris"))) == {30}


def test_times_within_a_minute_keep_their_seconds(monkeypatch):
    monkeypatch.setattr(reading, "_BLOCK_ROWS", 3)
    clocks = ["9:59:59.5", "9:59:59.875", "10:00:00", "10:00:00,25", "10:00:41.000001"]
    found = times("", "", "", *(f"1/31/2024 {clock}" for clock in clocks), "")
    expected = [np.nan] * 3 + [-0.5, -0.125, 0, 0.25, 41.000001, np.nan]
    assert np.subtract(found, 1706695200) == pytest.approx(expected, abs=3e-7, nan_ok=True)


def test_units_and_clocks():
    assert times("1500", heading="Time (ms)") == [1.5]
    assert times("23:59:59:500", "00:00:00.25") == [86399.5, 86400.25]
    assert times("12:30:00 AM", "12:00:00.5 PM", "1:00:00 p.m.") == [1800, 43200.5, 46800]


def test_text_stays_text_in_a_spreadsheet():
    out = io.StringIO()
    write_csv(pd.DataFrame({"name": ["=1+1", "walk"], "x": [-1, 2]}), out)
    assert out.getvalue() == "name,x\n'=1+1,-1\nwalk,2\n"
