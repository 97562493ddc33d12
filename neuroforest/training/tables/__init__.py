"""Reading table files as people save them, with DuckDB."""

from neuroforest.training.tables.table import FileFormat, Table, open_table

__all__ = ["FileFormat", "Table", "open_table"]
