import pandas as pd
import pytest
import torch
from torch.nn import functional as F

import fwcore
from fwcore.cli.main import main
from fwcore.data.datasets import load_pixels
from fwcore.evaluation.paper import published
from fwcore.evaluation.paper.comparison import conclusions, difference_in_points, misses
from fwcore.evaluation.paper.gallery import levels_of
from fwcore.evaluation.paper.protocol import EXPERIMENTS
from fwcore.evaluation.paper.reproduce import recorded, reproduce


def test_the_table_5_protocol_is_plain_frank_wolfe_in_normalised_units(tmp_path):
    assert main(["reproduce", "table5", "--limit", "6", "--out", str(tmp_path), "--device", "cpu"]) == 0
    assert {"method", "steps", "eps", "accuracy", "paper_accuracy"} <= set(pd.read_csv(tmp_path / "summary.csv"))
    ours = fwcore.load_sweep(tmp_path).records().query("method == 'fw' and steps == 5 and eps > 0.25")

    network, (images, labels) = fwcore.load_model("cifar10-resnet56").network, fwcore.load_dataset("cifar10", 6)
    mean, std = torch.tensor([[0.4914, 0.4822, 0.4465], [0.2470, 0.2435, 0.2616]])[..., None, None]
    inputs, delta = (images - mean) / std, torch.zeros(6, 3072)
    for k in range(5):
        point = (inputs + delta.view_as(inputs)).requires_grad_()
        gradient = torch.autograd.grad(F.cross_entropy(network(point).double(), labels), point)[0].flatten(1)
        vertex = 64 / 255 * gradient.sign() * F.one_hot(gradient.abs().argmax(1), 3072)
        delta += 2 / (k + 2) * (vertex - delta)
    assert ours.nnz.tolist() == delta.count_nonzero(1).tolist()
    assert ours.distance.tolist() == pytest.approx(delta.abs().sum(1).tolist(), abs=1e-5)
    assert ours.prediction.tolist() == network(inputs + delta.view_as(inputs)).argmax(1).tolist()


def test_the_recorded_table_4_is_what_the_code_gives(tmp_path):
    fresh, shipped = (pd.DataFrame(record["rows"]) for record in (reproduce("table4", tmp_path), recorded("table4")))
    assert fresh.accuracy.tolist() == pytest.approx(shipped.accuracy.tolist(), abs=2.5e-4)


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_every_experiment_is_recorded_whole(name):
    record = recorded(name)
    cells = [(row["method"], row["steps"], row["eps"]) for row in record["rows"]]
    assert sorted(cells) == sorted((cell.method, cell.steps, cell.eps) for cell in EXPERIMENTS[name].plan().cells())
    assert set(published.TABLES.get(name, {})) <= {cell[:2] for cell in cells}
    assert record["images"] >= EXPERIMENTS[name].cpu_images


def test_the_recorded_table_5_agrees_with_the_paper():
    record = recorded("table5")
    assert (record["images"], record["clean_accuracy"]) == (10_000, 0.9425)
    assert [row for row in record["rows"] if misses(record, row)] == []


def test_table_4_is_compared_by_drops_and_its_misses_are_the_documented_ones():
    record = recorded("table4")
    missed = [row for row in record["rows"] if misses(record, row)]
    assert [(row["steps"], row["eps"]) for row in missed] == [(1, 0.5), (3, 0.5)]
    drop = 100 * (record["clean_accuracy"] - missed[0]["accuracy"])
    assert difference_in_points(record, missed[0]) == pytest.approx(92.68 - 87.22 - drop)


def test_conclusions_follow_the_figures():
    records = [recorded(f"table4{suffix}") for suffix in ("", "-defaults", "-l2", "-linf")]
    assert next(conclusions(*records))[1].startswith("The large lead needs a weak PGD.")
    assert next(conclusions(records[0], records[0], *records[2:]))[1].startswith("Holds.")


def test_the_recorded_gallery_really_flips_with_few_pixels():
    record = recorded("figures")
    model = fwcore.load_model(record["model"])
    images, labels = load_pixels("cifar10", record["images"])
    assert {flip["method"] for flip in record["rows"]} == {"fw", "afw", "pfw"}
    for flip in record["rows"]:
        original = images[flip["index"]]
        levels = levels_of(flip, original)
        before, after = model(torch.stack([original, original + levels]) / 255).argmax(1).tolist()
        assert before == labels[flip["index"]] != after == flip["prediction"]
        assert levels.abs().sum() <= flip["eps"] * 255 + 1e-3
        assert levels.count_nonzero() <= 10


def test_a_gallery_and_table_3_can_be_rebuilt(tmp_path, capsys):
    assert main(["reproduce", "figures", "--limit", "20", "--out", str(tmp_path)]) == 0
    assert (tmp_path / "gallery.png").read_bytes().startswith(b"\x89PNG")
    for row in recorded("table3")["rows"]:
        assert row["layers"] == row["paper_layers"]
        assert row["million_parameters"] == pytest.approx(row["paper_million_parameters"], rel=0.02)


def test_table_3_can_be_cancelled_and_a_damaged_record_is_named(tmp_path):
    def cancel(progress):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        reproduce("table3", tmp_path, 20, on_progress=cancel)
    (tmp_path / "record.json").write_text("[1")
    with pytest.raises(fwcore.FwcoreError, match=r"record\.json is damaged"):
        reproduce("table3", tmp_path, 20)
