from benchmarks import losses, one_row
from tests.training.samples import flats


def test_one_row_is_predicted_and_explained(tmp_path, capsys):
    flats(60).to_csv(tmp_path / "flats.csv", index=False)
    one_row.main([str(tmp_path / "flats.csv"), "--tiny"])
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()].count("explain,") == 2


def test_each_loss_gets_a_line(tmp_path, capsys):
    (tmp_path / "suite").mkdir()
    table = flats(90).rename(columns={"price": "target"})
    table.assign(is_test=table.index < 30).to_parquet(tmp_path / "suite/flats.parquet")
    losses.main([str(tmp_path), "--tiny"])
    assert capsys.readouterr().out.count("| flats | 30 |") == len(losses.CASES)
