"""Reading tables as people save them, and writing tables that are safe in a spreadsheet.

Opening a table reads only its top, to find the separator, decimal mark and header::

    table = open_table("trips.csv")
    lat, when = table.find("lat", "latitude"), table.find("time", "timestamp")
    rows = table.read(numbers=[lat], times=[when], timezone="Europe/Paris")

Every error is a ValueError of one line that starts with the table's name.
"""

from fastmix._tables.reading import Columns, NoTableError, Table, heading_key, open_table
from fastmix._tables.writing import write_csv

__all__ = ["Columns", "NoTableError", "Table", "heading_key", "open_table", "write_csv"]
