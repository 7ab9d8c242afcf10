"""Naming the general-purpose formats that are given in place of a table."""

import re

_SIGNATURES = {
    rb"Obj\x01": "an Avro file",
    rb"MATLAB \d": "a MATLAB file",
    rb"\x89HDF": "an HDF5 file",
    rb"CDF[\x01\x02\x05]": "a NetCDF file",
    rb"PAR1\x15": "a Parquet table",
    rb"ARROW1\0": "an Arrow or Feather table",
    rb"\x93NUMPY": "a NumPy array",
    rb"SQLite format 3": "an SQLite database",
}
_ARCHIVES = {
    rb"PK\x03\x04": "a zip archive",
    rb"\x1f\x8b": "compressed with gzip",
    rb"BZh\d1AY": "compressed with bzip2",
    rb"\xfd7zXZ": "compressed with xz",
    rb"7z\xbc\xaf": "a 7-Zip archive",
}


def describe_other_format(top: bytes) -> str | None:
    """Return what a file that starts with `top` is and what to do, if it is a known binary."""
    for known, remedy in (_SIGNATURES, "Export it as CSV"), (_ARCHIVES, "Unpack it first"):
        for signature, name in known.items():
            if re.match(signature, top):
                return f"it is {name}, which is not read. {remedy}."
    return None
