import pytest
import torch

import fwcore
from benchmarks import peers


@pytest.mark.parametrize(
    ("method", "theirs"),
    [
        ("fgsm", lambda model: peers.torchattacks.FGSM(model, 0.1)),
        ("bim", lambda model: peers.torchattacks.BIM(model, 0.1, 0.05, 5)),
        ("mifgsm", lambda model: peers.torchattacks.MIFGSM(model, 0.1, 0.05, 5)),
    ],
)
def test_linf_baselines_take_torchattacks_steps(logreg, digits, method, theirs):
    result = fwcore.attack(logreg, *digits, method=method, norm="linf", eps=0.1, steps=5, keep="last", device="cpu")
    same = (result.adversarial - theirs(logreg)(*digits)).abs() < 1e-6
    assert same[~result.clean_error].float().mean() > 0.998  # they lose signs where the loss saturates


@pytest.mark.parametrize(("name", "count", "eps"), [("mnist-cnn", 150, 10.0), ("cifar10-resnet20", 80, 2.0)])
def test_l1_pgd_is_no_weaker_than_sparse_l1_descent(name, count, eps):
    model, (images, labels) = fwcore.load_model(name), fwcore.load_dataset(name.split("-")[0], count)
    theirs = model(peers.sparse_l1_descent(model, images, labels, eps, 25)).argmax(1)
    ours = fwcore.attack(model, images, labels, method="pgd", norm="l1", eps=eps, steps=25, early_stop=True)
    assert 0 < torch.sum(ours.prediction == labels) <= torch.sum(theirs == labels)
