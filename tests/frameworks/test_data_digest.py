"""Folds differ, and the same data that is made anew does not."""

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, Dataset, Subset, SubsetRandomSampler, TensorDataset

from epochd._adapter.data_digest import digest_of

ROWS = np.arange(600.0).reshape(200, 3)


class Files(Dataset):
    def __init__(self, indices):
        self.paths = [f"{index}.png" for index in indices]
        self.reads = 0

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, index):
        self.reads += 1
        return index


FORMS = {
    "arrays": lambda indices: (ROWS[indices], {"y": ROWS[indices, 0]}),
    "rows": lambda indices: [{"x": torch.tensor(ROWS[index])} for index in indices],
    "subset": lambda indices: DataLoader(Subset(TensorDataset(torch.tensor(ROWS)), indices)),
    "sampler": lambda indices: DataLoader(ROWS, sampler=SubsetRandomSampler(indices)),
    "files": lambda indices: DataLoader(Files(indices), shuffle=True),
}


@pytest.mark.parametrize("make", FORMS.values(), ids=FORMS)
def test_each_fold_has_a_digest_of_its_own(make):
    folds = [[index for index in range(200) if index // 40 != fold] for fold in range(5)]
    state = torch.get_rng_state()
    assert len({digest_of(make(indices)) for indices in folds} - {None}) == 5
    assert torch.equal(torch.get_rng_state(), state)
    used = make(folds[0])
    list(used)
    assert digest_of(used) == digest_of(make(folds[0]))


@pytest.mark.parametrize("data", [None, iter([1]), torch.eye(2).to_sparse()])
def test_data_that_shows_nothing_has_none(data):
    assert digest_of(data) is None
