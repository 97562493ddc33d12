"""Reading table files as people save them, with DuckDB, which is imported only when one is opened."""

from neuroforest.reading.tables.table import FileFormat, Table, open_table

__all__ = ["FileFormat", "Table", "open_table"]
