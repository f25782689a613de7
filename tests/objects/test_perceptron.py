import numpy as np

from ninesight.objects.perceptron import Perceptron


def test_both_heads_learn_functions_that_are_not_linearly_separable():
    rng = np.random.default_rng(0)
    features = rng.uniform(-1, 1, (2000, 2)).astype(np.float32)
    class_indices, flags = (features.prod(axis=1) > 0).astype(np.intp), np.hypot(*features.T) < 0.7
    perceptron = Perceptron((2, 64, 3), rng)
    perceptron.fit_samples(features, class_indices, flags, np.arange(1500), 1200)
    (first_weight, second_weight), (first_bias, second_bias) = perceptron.weights, perceptron.biases
    logits = np.maximum(features[1500:] @ first_weight + first_bias, 0) @ second_weight + second_bias
    assert np.mean(logits[:, :2].argmax(axis=1) == class_indices[1500:]) > 0.95
    assert np.mean((logits[:, 2] > 0) == flags[1500:]) > 0.95
