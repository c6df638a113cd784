import errno
import json
import os
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest
import torch
from scipy.stats import binomtest
from torch import nn
from toys import MNIST_EPS, ORDERS, Function, linear_survivors

import fwcore
from benchmarks.harness import free_port
from fwcore import FwcoreError
from fwcore.cli.main import main
from fwcore.figures.exports import sweep_exports

GRID = {"methods": ["fw", "pgd"], "eps": [2, 6], "steps": 3}
ARGUMENTS = [
    "sweep",
    "--model",
    "mnist-logreg",
    "--method",
    "fw,afw,pgd",
    "--eps",
    "1,4",
    "--steps",
    "2,4",
    "--device",
    "cpu",
]


def timeless(table):
    return table.drop(columns=["seconds", "seconds_per_image"], errors="ignore")


def summary(folder):
    return timeless(pd.read_csv(folder / "summary.csv"))


@pytest.mark.parametrize("norm", ORDERS)
def test_every_cell_equals_separate_attacks_with_flips_carried_up(logreg, digits, norm):
    budgets = [MNIST_EPS[norm] / 4, MNIST_EPS[norm] / 2]
    methods = ["fw", "fwm", "afw", "pfw", "pgd", "fgsm"]
    result = fwcore.sweep(logreg, *digits, methods=methods, norm=norm, eps=budgets[::-1], steps=[2, 5])
    table = result.table()
    assert len(table) == 22
    for (method, steps), cells in table.groupby(["method", "steps"]):
        flipped, nnz = torch.zeros(200, dtype=torch.bool), torch.zeros(200)
        for cell, eps in zip(cells.itertuples(), budgets, strict=True):
            alone = fwcore.attack(logreg, *digits, method=method, norm=norm, eps=eps, steps=steps, early_stop=True)
            nnz, calls = torch.where(flipped, nnz, alone.nnz), alone.gradient_calls[~flipped].sum()
            flipped |= alone.success
            right = int((~alone.clean_error).sum())
            interval = binomtest(right - int(flipped.sum()), 200).proportion_ci(method="wilson")
            assert (cell.eps, cell.accuracy) == (eps, (right - int(flipped.sum())) / 200)
            assert (cell.accuracy_low, cell.accuracy_high) == pytest.approx(tuple(interval), abs=1e-6)
            assert cell.success_rate == int(flipped.sum()) / right
            assert (cell.mean_nnz, cell.gradient_calls) == pytest.approx(
                (nnz.sum().item() / right, calls.item() / 200), rel=0.01
            )

    exact = [linear_survivors(logreg, *digits, norm, eps).sum().item() / 200 for eps in budgets]
    assert result.exact().accuracy.tolist() == exact
    survived = (
        result.records().eval("prediction == label").groupby([result.records().eps, result.records()["index"]]).all()
    )
    assert result.worst_case().accuracy.tolist() == survived.groupby("eps").mean().tolist()
    assert (result.worst_case().accuracy >= exact).all()


def test_classes_and_flipped_images(cnn, digits):
    images, labels = digits[0][:60], digits[1][:60]
    result = fwcore.sweep(cnn, images, labels, methods="fw", eps=[6, 12], steps=5, name="cnn")
    assert result.exact().empty
    flips = result.flipped("cnn", "fw", 5, 12.0)
    assert set(flips.found_at_eps) == {6, 12}
    for eps, group in flips.groupby("found_at_eps"):
        rows = group["index"].tolist()
        assert fwcore.attack(cnn, images[rows], labels[rows], eps=eps, steps=5).success.all()
    ones = result.per_class().query("label == 1 and eps == 12").iloc[0]
    assert (ones.images, ones.success_rate) == ((labels == 1).sum(), (flips.label == 1).sum() / (labels == 1).sum())


def test_a_targeted_sweep_counts_only_its_target(logreg, digits):
    records = fwcore.sweep(logreg, *digits, eps=6, target=3).records()
    assert 0 < records.success.sum() < records.eval("attacked and prediction != label").sum()
    assert (records[records.success].prediction == 3).all()


def test_no_needless_gradients_and_full_batches(logreg, digits):
    batches = []

    def counting(flat):
        batches.extend([len(flat)] * flat.requires_grad)
        return logreg(flat).tanh() + logreg(flat)

    classifier = fwcore.prepare(Function(counting), digits[0])
    classifier.batch_size = 10
    batches.clear()
    table = fwcore.sweep(
        classifier, *digits, methods=["fw", "fwm"], norm="linf", eps=[0.02, 0.5, 0.6], steps=[1, 4]
    ).table()
    assert (table.query("eps == 0.6").gradient_calls < 0.05).all()
    assert (
        sum(batches) < 200 + 200 * table.query("steps == 4").eval("gradient_calls").sum() - 500
    )  # first gradients shared
    assert max(batches) == 10
    assert sum(batches) / len(batches) > 7


def test_running_out_of_memory_shrinks_the_batch(logreg, digits):
    def cramped(flat):
        if len(flat) > 20:
            raise torch.OutOfMemoryError("out of memory")
        return logreg(flat)

    ours, roomy = (fwcore.sweep(model, *digits, **GRID).table() for model in (Function(cramped), logreg))
    assert ours.accuracy.tolist() == roomy.accuracy.tolist()


def test_other_settings_are_refused_and_change_nothing(logreg, cnn, digits, tmp_path):
    images, labels = digits
    stored = fwcore.sweep(logreg, images, labels, out=tmp_path, **GRID)
    files = {path: path.read_bytes() for path in tmp_path.rglob("*.*")}
    rivals = [
        ("seed = 0, not 1", logreg, images, GRID | {"seed": 1}),
        ("eps = 6.0, not 7.0", logreg, images, GRID | {"eps": [2, 7]}),
        ("precision = None, not float32", logreg, images, GRID | {"precision": "float32"}),
        ("other methods", logreg, images, GRID | {"methods": "fw"}),
        ("other weights", cnn, images, GRID),
        ("other logits", nn.Sequential(Function(lambda x: x / 2), logreg), images, GRID),
        ("other images", logreg, images.flip(3), GRID),
    ]
    for message, model, pictures, grid in rivals:
        with pytest.raises(FwcoreError, match=message):
            fwcore.sweep(model, pictures, labels, out=tmp_path, **grid)
    again = fwcore.sweep(logreg, images, labels, out=tmp_path, **GRID)
    assert {path: path.read_bytes() for path in tmp_path.rglob("*.*")} == files
    pd.testing.assert_frame_equal(again.table(), stored.table())
    pd.testing.assert_frame_equal(fwcore.load_sweep(tmp_path).table(), stored.table())


def test_a_folder_in_other_use_is_refused(logreg, digits, tmp_path):
    def second_sweep(progress):
        with pytest.raises(FwcoreError, match="Another sweep is running"):
            fwcore.sweep(logreg, *digits, out=tmp_path / "busy", **GRID)

    fwcore.sweep(logreg, *digits, out=tmp_path / "busy", on_progress=second_sweep, eps=1, steps=1)
    (tmp_path / "summary.csv").write_text("mine")
    with pytest.raises(FwcoreError, match="holds other files"):
        fwcore.sweep(logreg, *digits, out=tmp_path, **GRID)


def test_a_newer_format_is_refused(tmp_path):
    (tmp_path / "manifest.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(FwcoreError, match="newer fwcore"):
        fwcore.load_sweep(tmp_path)


def test_a_sweep_stored_in_format_1_opens():
    folder = Path(__file__).parent / "stored/sweep-1"
    written = pd.read_csv(folder / "summary.csv").drop(columns="threat_model")
    pd.testing.assert_frame_equal(fwcore.load_sweep(folder).table()[written.columns], written, check_dtype=False)


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    folder = tmp_path_factory.mktemp("undisturbed")
    assert main([*ARGUMENTS, "--limit", "3000", "--out", str(folder)]) == 0
    return folder


def test_kill_and_resume_gives_the_same_table(undisturbed, tmp_path):
    arguments = [*ARGUMENTS, "--limit", "3000", "--out", str(tmp_path)]
    process = subprocess.Popen([sys.executable, "-m", "fwcore", *arguments])
    while len(list(tmp_path.glob("parts/*.parquet"))) < 2:
        assert process.poll() is None
        time.sleep(0.005)
    process.kill()
    assert process.wait() == -signal.SIGKILL
    finished = {path: path.stat().st_mtime_ns for path in tmp_path.glob("parts/*.parquet")}
    assert fwcore.load_sweep(tmp_path).table().images.max() < 3000
    (tmp_path / "parts/.00-000001000.parquet.abc.partial").write_bytes(b"PAR1")  # as if killed while writing

    assert main(arguments) == 0
    pd.testing.assert_frame_equal(summary(tmp_path), summary(undisturbed))
    assert all(path.stat().st_mtime_ns == written for path, written in finished.items())
    assert not list(tmp_path.rglob("*.partial"))


def test_a_full_disk_is_named_and_loses_no_finished_work(undisturbed, tmp_path, monkeypatch, capsys):
    arguments = [*ARGUMENTS, "--limit", "3000", "--out", str(tmp_path)]

    def fills_up(descriptor):
        if len(list(tmp_path.glob("parts/*.parquet"))) == 2:
            raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fills_up)
        assert main(arguments) == 2
    assert "No space left on device); finished work is kept" in capsys.readouterr().err
    assert len(list((tmp_path / "parts").iterdir())) == 2
    assert main(arguments) == 0
    pd.testing.assert_frame_equal(summary(tmp_path), summary(undisturbed))


def test_two_ranks_give_the_same_results(undisturbed, tmp_path):
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc-per-node=2",
        "--master-addr=127.0.0.1",
        f"--master-port={free_port()}",
    ]
    command = [sys.executable, *launcher, "-m", "fwcore", *ARGUMENTS, "--limit", "3000", "--out", tmp_path]
    loopback = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
    output = subprocess.check_output(command, env=os.environ | loopback, text=True, timeout=200)
    assert output.count("Accuracy after attack") == 1
    ours, theirs = (timeless(fwcore.load_sweep(folder).records()) for folder in (tmp_path, undisturbed))
    assert ours.prediction.equals(theirs.prediction)
    pd.testing.assert_frame_equal(summary(tmp_path), summary(undisturbed), rtol=1e-3)


def test_exports(undisturbed):
    starts = {
        "accuracy.pdf": b"%PDF",
        "accuracy.png": b"\x89PNG",
        "accuracy.svg": b"<?xml",
        "table.tex": "% Frank-Wolfe · ℓ1 ≤ 4".encode(),
    }
    assert all((undisturbed / name).read_bytes().startswith(start) for name, start in starts.items())
    left = summary(undisturbed).query("method == 'afw' and steps == 4").accuracy * 100
    assert f" & AFW (4) & {left.iloc[0]:.2f} & {left.iloc[1]:.2f} \\\\" in (undisturbed / "table.tex").read_text()
    assert set(pd.read_csv(undisturbed / "curves.csv").method) == {"fw", "afw", "pgd", "worst case", "exact"}


def test_a_models_name_stays_text(logreg, digits):
    exports = sweep_exports(fwcore.sweep(logreg, *digits, eps=1, steps=1, name=r"=a_b $\x$ 5%"))
    assert exports["summary.csv"]().splitlines()[1].startswith(b"'=a_b")
    assert rb"=a\_b \$\textbackslash{}x\$ 5\% & FW (1)" in exports["table.tex"]()
    assert rb"=a_b $\x$ 5%" in exports["accuracy.svg"]()


def test_every_latex_row_has_the_tables_columns(logreg, digits):
    table = sweep_exports(fwcore.sweep(logreg, *digits, methods="cw", eps=[1, 2], steps=10))["table.tex"]().decode()
    (row,) = (line for line in table.splitlines() if line.startswith("model"))
    assert len(re.findall(r"(?<!\\)&", row)) == 3


def test_a_numpy_target_is_stored(logreg, digits, tmp_path):
    fwcore.sweep(logreg, *digits, eps=1, steps=1, target=digits[1].numpy()[0], out=tmp_path)
    assert fwcore.load_sweep(tmp_path).manifest["plan"]["target"] == 7
