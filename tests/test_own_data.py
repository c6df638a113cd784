import io
import json
import re
import subprocess
import sys
import unicodedata
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, TensorDataset
from toys import Function

import fwcore
from fwcore.cli.main import main
from fwcore.data import image_set
from fwcore.data.datasets import DATASETS, load_pixels
from fwcore.data.image_files import png

PIXELS, LABELS = load_pixels("cifar10", 20)
NAMES = [DATASETS["cifar10"].classes[label] for label in LABELS]


@pytest.fixture(scope="module")
def resnet():
    return fwcore.load_model("cifar10-resnet20")


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    paths = [Path("set", name, f"café {index:02d}, v2.PNG") for index, name in enumerate(NAMES)]
    for path, image in zip(paths, PIXELS, strict=True):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(png(image))
    return paths


def assert_is_the_data(source, model=None, any_order=False):
    images, labels = fwcore.load_dataset(source, model=model)
    order = (images[None] - PIXELS[:, None] / 255).abs().sum((2, 3, 4)).argmin(1) if any_order else slice(None)
    assert len(images) == 20
    assert torch.equal(images[order], PIXELS / 255)
    assert torch.equal(labels[order], LABELS)


def test_a_folder_for_each_class_ignores_strays(files, resnet):
    for stray in (".DS_Store", "cat/.DS_Store", "cat/._café.png", "cat/Thumbs.db", "__MACOSX/cat/x.png", "README.md"):
        Path("set", stray).parent.mkdir(parents=True, exist_ok=True)
        Path("set", stray).write_text("stray")
    files[0].rename(files[0].with_suffix(""))
    Path("set/ship").rename("set/Ship")
    assert_is_the_data("set", resnet, any_order=True)
    assert len(fwcore.load_dataset("set", 6, model=resnet)[1].unique()) >= 5  # a limit takes no single class


def test_folders_are_numbers_or_else_alphabetical(tmp_path):
    for names, expected in ((["10", "2", "0"], [10, 2, 0]), (["b", "a", "Z"], [2, 1, 0])):
        for shade, name in enumerate(names):
            (tmp_path / names[0] / name).mkdir(parents=True)
            Image.new("L", (4, 4), shade).save(tmp_path / names[0] / name / "a.png")
        images, labels = fwcore.load_dataset(tmp_path / names[0])
        assert labels[images.mean((1, 2, 3)).argsort()].tolist() == expected


def table(files, labels=NAMES, delimiter=","):
    return pd.DataFrame({"path": files, "label": labels}).to_csv(index=False, sep=delimiter)


SPREADSHEETS = {
    "clean": lambda files: table(files).encode(),
    "numbers": lambda files: table(files, LABELS.float()).encode(),
    "exponents": lambda files: table(files, [f"{label:.2E}" for label in LABELS]).encode(),
    "accents of macOS": lambda files: unicodedata.normalize("NFD", table(files)).encode(),
    "BOM and CRLF": lambda files: table(files).replace("\n", "\r\n").encode("utf-8-sig"),
    "old Mac": lambda files: table(files).replace("\n", "\r").encode(),
    "European Excel": lambda files: f"sep=;\n{table(files, delimiter=';')};\n;\n".encode("cp1252"),
    "Unicode text": lambda files: table(files, delimiter="\t").encode("utf-16"),
    "title and blanks": lambda files: ("My test set,\n\n" + table(files).replace("\n", "\n\n")).encode(),
    "no header": lambda files: table(files).partition("\n")[2].encode(),
    "Windows paths": lambda files: table(files).replace("/", "\\").encode(),
    "typed": lambda files: table(files, [f" {name.title()} " for name in NAMES]).encode(),
    "more columns": lambda files: pd.DataFrame({" Class ": NAMES, "note": "a, b", "File": files}).to_csv().encode(),
}


@pytest.mark.parametrize("form", SPREADSHEETS)
def test_a_csv_reads_the_same_however_it_is_saved(files, resnet, form, monkeypatch):
    path = Path("labels.csv").resolve()
    path.write_bytes(SPREADSHEETS[form](files))
    monkeypatch.chdir("set")
    assert_is_the_data(path, resnet)


NHWC = PIXELS.permute(0, 2, 3, 1).numpy()


@pytest.mark.parametrize(
    "arrays",
    [
        {"images": NHWC, "labels": LABELS},
        {"x": PIXELS / 255, "y": np.eye(10)[LABELS]},
        {"X": np.asfortranarray(NHWC.astype(int)), "Y": np.array(NAMES)},
        {"x_train": NHWC[:3], "y_train": LABELS[:3], "x_test": NHWC, "y_test": LABELS[:, None]},
    ],
)
def test_npz(arrays, resnet, tmp_path):
    np.savez_compressed(tmp_path / "set.npz", **arrays)
    assert_is_the_data(tmp_path / "set.npz", resnet)


def test_parquet_is_matched_by_its_own_class_names(resnet, tmp_path):
    about = {"info": {"features": {"label": {"names": DATASETS["cifar10"].classes[::-1]}}}}
    rows = pa.table({"image": [{"bytes": png(image), "path": None} for image in PIXELS], "label": (9 - LABELS).numpy()})
    rows = rows.replace_schema_metadata({"huggingface": json.dumps(about)})
    for name, part in {"test-0": rows[:7], "test-1": rows[7:], "train-0": rows}.items():
        pq.write_table(part, tmp_path / f"{name}.parquet")
    assert_is_the_data(tmp_path, resnet)


class Stream(IterableDataset):
    def __iter__(self):
        return ({"image": Image.fromarray(image), "label": name} for image, name in zip(NHWC, NAMES, strict=True))


def test_a_dataset_or_loader_sweeps_like_its_tensors(resnet, tmp_path, monkeypatch):
    monkeypatch.setattr(image_set, "_IN_MEMORY_BYTES", 10_000)
    dataset, options = TensorDataset(PIXELS / 255, LABELS), {"norm": "linf", "eps": 0.5 / 255, "steps": 2}
    expected = fwcore.sweep(resnet, PIXELS / 255, LABELS, **options)
    for source in (dataset, DataLoader(dataset, 3, shuffle=True), Stream()):
        assert_is_the_data(source, resnet, any_order=True)
        assert fwcore.sweep(resnet, source, **options).table().accuracy[0] == expected.table().accuracy[0]
    assert fwcore.attack(resnet, dataset, **options).accuracy == expected.table().accuracy[0]
    hashes = (
        result.manifest["models"][0]["data_sha256"] for result in (expected, fwcore.sweep(resnet, Stream(), **options))
    )
    assert len(set(hashes)) == 1
    with pytest.raises(fwcore.FwcoreError, match=r"Item 0 .* put any normalisation inside the model"):
        fwcore.sweep(resnet, TensorDataset(PIXELS / 128 - 1, LABELS), **options)


def test_names_stay_text_in_every_export(files, resnet):
    Path("set").rename("=cmd|x")
    assert (
        main(["sweep", "--model", "cifar10-resnet20", "--data", "=cmd|x", "--eps", "1", "--steps", "1", "--out", "o"])
        == 0
    )
    assert pd.read_csv("o/images.csv").source.str.startswith("'=cmd|x/").all()


def damage(files):
    files[3].write_bytes(files[3].read_bytes()[:200])
    Path("cut.npz").write_bytes(b"PK\x03\x04")
    Path("empty.parquet").touch()
    Path("empty.csv").touch()
    Path("gap.csv").write_text(table(files[:3], ["cat", "", "cat"]))
    Path("gone.csv").write_text(table(["gone.png"], ["cat"]))
    Path("typo.csv").write_text(table(files[:2], ["cat", "shp"]))
    Path("range.csv").write_text(table(files[:2], [3, 10]))
    Path("vague.csv").write_text(f'"{files[0]}",3,4')
    np.savez("keys.npz", pictures=NHWC, labels=LABELS)
    np.savez("short.npz", images=NHWC, labels=LABELS[:5])
    np.savez("levels.npz", images=NHWC.astype(float), labels=LABELS)
    np.savez("nan.npz", images=NHWC * np.nan, labels=LABELS)
    np.savez("small.npz", images=NHWC[:, :8, :8] / 255, labels=LABELS)
    np.savez("flat.npz", images=NHWC.reshape(20, -1), labels=LABELS)
    np.savez("pickle.npz", images=np.array([{}] * 20), labels=LABELS)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ("set", r"set/airplane/café 03, v2\.PNG: The file is damaged"),
        ("set/cat", "no folders with pictures"),
        ("nowhere", "Unknown data set 'nowhere'"),
        ("cut.npz", "cut.npz is damaged"),
        ("empty.parquet", "empty.parquet is damaged"),
        ("empty.csv", "names no pictures"),
        ("gap.csv", "line 3, has no label"),
        ("gone.csv", r"gone\.png \(line 2 of gone\.csv\): No such file"),
        ("typo.csv", "line 3 .* the label 'shp'"),
        ("range.csv", "the label 10; number the classes from 0 to 9"),
        ("vague.csv", "which column"),
        ("keys.npz", "nothing named images"),
        ("short.npz", "20 images and 5 labels"),
        ("levels.npz", "divide by 255"),
        ("nan.npz", "NaN"),
        ("small.npz", "is 3×8×8, but the model reads 3×32×32"),
        ("flat.npz", r"shape is \[3072\]"),
        ("pickle.npz", "not a plain array"),
    ],
)
def test_bad_data_gets_one_line(files, data, message, capsys):
    damage(files)
    assert main(["sweep", "--model", "cifar10-resnet20", "--data", data, "--eps", "1", "--out", "out"]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert re.search(message, line)
    assert not Path("out").exists()


def test_data_that_would_be_misread_is_refused(files, resnet):
    Path("gaps.csv").write_text(table(files[:4], [3, 8, "n/a", 0]))
    with pytest.raises(fwcore.FwcoreError, match=r"line 4 .* the label 'n/a'"):
        fwcore.load_dataset("gaps.csv")
    Path("root").mkdir()
    Path("set").rename("root/test")
    with pytest.raises(fwcore.FwcoreError, match=r"splits rather than classes; name one, such as root/test"):
        fwcore.load_dataset("root")
    about = {"info": {"features": {"label": {"names": ["bird", "car", "airplane", *"defghij"]}}}}
    rows = pa.table({"image": [png(PIXELS[0])], "label": [0]})
    pq.write_table(rows.replace_schema_metadata({"huggingface": json.dumps(about)}), "other.parquet")
    with pytest.raises(fwcore.FwcoreError, match="none called 'car'"):
        fwcore.load_dataset("other.parquet", model=resnet)


def test_an_image_folder_that_lacks_classes_is_matched_by_name(files, resnet):
    from torchvision.datasets import ImageFolder

    assert_is_the_data(ImageFolder("set"), resnet, any_order=True)
    assert_is_the_data(torch.utils.data.random_split(ImageFolder("set"), [20])[0], resnet, any_order=True)


@pytest.mark.parametrize("run", [fwcore.attack, fwcore.sweep])
def test_folders_that_cannot_be_all_the_classes_are_refused(files, run):
    with pytest.raises(fwcore.FwcoreError, match="has 10 classes, but 8 are named"):
        run(Function(lambda flat: flat[:, :10]), "set", eps=1)


CAPPED = """
import resource, sys, psutil, torch, fwcore.cli.commands
from fwcore.cli.main import main
main(["sweep", "--eps", "1", "--limit", "30", "--device", "cpu"])  # Arrow reserves its pool
limit = psutil.Process().memory_info().data + (500 << 20)
resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
for command in sys.argv[1:]:
    assert main([*command.split(), "--device", "cpu"]) == 2

class Large(torch.utils.data.Dataset):
    def __len__(self):
        return 1800
    def __getitem__(self, index):
        return torch.full((3, 224, 224), float(index % 2)), index % 2

class Brightness(torch.nn.Module):
    def forward(self, images):
        return torch.tanh(images.mean((1, 2, 3))[:, None] - 0.5) * torch.tensor([-1, 1])

table = fwcore.sweep(Brightness(), Large(), methods="fgsm", norm="linf", eps=0.1, device="cpu").table()
assert (table.images[0], table.accuracy[0]) == (1800, 1)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="caps memory as Linux does")
def test_with_500_mb_to_spare_bombs_are_refused_and_1_gb_of_images_stream(tmp_path):
    Image.new("1", (12_000, 12_000)).save(tmp_path / "big.png")
    Image.new("1", (30_000, 30_000)).save(tmp_path / "huge.png")
    with zipfile.ZipFile(tmp_path / "bomb.npz", "w") as archive:
        for name, shape in {"images": (1, 90_000, 90_000), "labels": (1,)}.items():
            header = io.BytesIO()
            np.lib.format.write_array_header_1_0(header, {"descr": "|u1", "fortran_order": False, "shape": shape})
            archive.writestr(f"{name}.npy", header.getvalue() + b"\0")
    refusals = {
        "attack --image big.png": "80 megapixels",
        "attack --image huge.png": "80 megapixels",
        "sweep --data bomb.npz --eps 1": "over 1000 MB",
        "attack --steps 1000000000": "steps must be",
        "attack --steps 100000 --restarts 1000": "over 2 GB",
    }
    run = subprocess.run([sys.executable, "-c", CAPPED, *refusals], cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stderr
    for line, message in zip(run.stderr.splitlines(), refusals.values(), strict=False):
        assert message in line


def test_npz_labels_may_be_utf8_bytes(tmp_path):
    np.savez(tmp_path / "set.npz", x=PIXELS[:2].numpy(), y=np.array(["été".encode(), b"hiver \xe0"]))
    assert fwcore.load_dataset(tmp_path / "set.npz")[1].tolist() == [1, 0]
