from benchmarks import one_row
from tests.training.samples import flats


def test_it_times_prediction_and_explanation(tmp_path, capsys):
    flats(60).to_csv(tmp_path / "flats.csv", index=False)
    one_row.main([str(tmp_path / "flats.csv"), "--tiny"])
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()].count("explain,") == 2
