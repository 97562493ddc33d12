"""Reading table files as people save them, with DuckDB."""

from neuroforest.reading.tables.table import FileFormat, Table, open_table

__all__ = ["FileFormat", "Table", "open_table"]
