"""Flattening a model's update, and putting it back together."""

import math

import numpy as np
import pytest

from rrproto.errors import InputError
from rrproto_client.federated import flatten, unflatten


def test_an_update_is_clipped_by_one_norm_and_not_layer_by_layer():
    layers = [np.array([3.0]), np.array([[4.0]])]
    assert flatten(layers, clip=1) == pytest.approx([0.6, 0.8])
    assert flatten(layers, clip=10) == pytest.approx([3, 4])


def test_the_order_in_which_a_dict_was_built_does_not_matter():
    assert flatten({"b": [3], "a": [1, 2]}).tolist() == [1, 2, 3]


def test_unflatten_undoes_flatten():
    model = {"z": np.arange(6.0).reshape(2, 3).T, "a": (np.float32(7), [np.ones(2), np.ones(0)])}
    rebuilt = unflatten(flatten(model), like=model)
    assert list(rebuilt) == ["z", "a"]
    np.testing.assert_equal(rebuilt, model)
    with pytest.raises(InputError, match="has 3 numbers, and the model has 9"):
        unflatten([1, 2, 3], like=model)


@pytest.mark.parametrize("update", [None, [], ["secret"], {1: [1], "a": [2]}, np.array([1j])])
def test_what_is_no_update_is_refused_without_quoting_it(update):
    with pytest.raises(InputError) as refusal:
        flatten(update)
    assert "secret" not in str(refusal.value)


def test_a_nan_cannot_be_clipped():
    with pytest.raises(InputError, match="finite"):
        flatten([1, math.nan], clip=1)
