import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def numbers():
    """A matrix whose columns differ in scale, and a quantity that depends on them."""
    random = np.random.default_rng(0)
    x = random.standard_normal((400, 4))
    y = x[:, 0] + x[:, 1] * x[:, 2] + 0.3 * random.standard_normal(400)
    return np.column_stack([x[:, 0], (x[:, 1] * 5).round(), x[:, 2].round(1) + 40, 1.7e9 + 1e4 * x[:, 3]]), y


@pytest.fixture(scope="session")
def birds(penguins):
    """The penguins as a pandas frame with an awkward name and a boolean, and their species."""
    frame = pd.DataFrame(penguins.to_dict(as_series=False)).rename(columns={"body_mass_g": "mass (g)"})
    frame["tagged"] = (frame["species"] == "Adelie") ^ (np.arange(len(frame)) % 5 == 0)
    return frame.drop(columns="species"), frame["species"]
