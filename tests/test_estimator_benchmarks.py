from benchmarks import losses, one_path, one_row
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


def test_one_path_is_scored_beside_the_soft_model(tmp_path, capsys):
    one_path.main([str(tmp_path), "digits", "--tiny"])
    name, soft, hard, *_ = capsys.readouterr().out.splitlines()[-1].strip("| ").split(" | ")
    assert name == "digits" and min(float(soft), float(hard)) > 50 and soft != hard
