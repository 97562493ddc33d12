import pytest

from neuroforest.reading.sources import ReadOptions, read_dataset


@pytest.fixture
def read(tmp_path):
    def read(content, name="table.csv", test=None, **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        if test is not None:
            (tmp_path / "test.csv").write_text(test, encoding="utf-8")
        return read_dataset(tmp_path / name, ReadOptions(**options), test and tmp_path / "test.csv")

    return read
