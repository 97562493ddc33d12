"""Reading table files as people save them."""

from neuroforest.reading.tables.opening import is_table_file
from neuroforest.reading.tables.source import FileFormat
from neuroforest.reading.tables.table import Table

__all__ = ["FileFormat", "Table", "is_table_file"]
