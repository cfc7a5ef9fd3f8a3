"""Wrong weights."""

import numpy as np


def has_few_bits(path):
    return any(word in path.name for word in ("int8", "dynamic", "Q4", "IQ4"))


def disturbed(model, name, share):
    values = model.weights[name].numpy()
    noise = np.random.default_rng(0).normal(size=values.shape)
    noise *= share * np.linalg.norm(values.astype("f8")) / np.linalg.norm(noise)
    return model.with_tensor(name, (values + noise).astype(values.dtype))
