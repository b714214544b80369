"""What 0.1.0 pickled loads, and gives the results that it gave then. See pickle_cases.py."""

import io
import lzma
import pickle
from pathlib import Path

import numpy as np
import pytest
import torch
from pickle_cases import cases, result_of

SAVED = pickle.loads(lzma.decompress(Path(__file__).with_name("pickles-0.1.0.xz").read_bytes()))

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning:(torch|voxlace)")


@pytest.fixture(scope="module")
def current():
    return cases()


@pytest.mark.parametrize("name", SAVED)
def test_a_pickle_of_the_first_release_loads_and_runs(current, name):
    (pickled, expected), (new, use) = SAVED[name], current[name]
    loaded = torch.load(io.BytesIO(pickled), weights_only=False)
    assert type(loaded) is type(new)
    for got, wanted in zip(result_of(use, loaded), expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5)
    repr(loaded)  # It reads attributes that a call does not.
