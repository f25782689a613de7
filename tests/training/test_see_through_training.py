import numpy as np
import pytest

from ninesight.focus.clear.network import load_networks
from ninesight.training.see_through.fit import (
    compute_pixel_gradients,
    compute_ray_gradients,
    create_network,
    fit_network,
)
from ninesight.training.see_through.samples import PointSamples, sample_clip
from ninesight.training.see_through.scenes import generate_clip


@pytest.fixture(scope="module")
def samples():
    iterations = sample_clip(generate_clip(1000, 1), load_networks(), 3, np.random.default_rng(0))
    return PointSamples(*map(np.concatenate, zip(*iterations, strict=True)))


def test_unoccluded_rays_show_the_true_grey_level(samples):
    is_clear = (samples.opacities == 0) & (samples.view_weights > 0)
    assert np.median(abs(samples.ray_errors[is_clear])) < 5


@pytest.mark.parametrize(("index", "compute_gradients"), [(0, compute_ray_gradients), (1, compute_pixel_gradients)])
def test_fitting_lowers_the_loss_of_a_random_network(samples, index, compute_gradients):
    shipped = load_networks()[index]
    network = create_network(shipped[0].shape[1] - 1, *map(len, shipped))
    initial_loss = compute_gradients(network, samples)[1]
    assert fit_network(network, compute_gradients, samples, 150, 0.02, np.random.default_rng(0)) < 0.8 * initial_loss
