"""A table whose names are markup in HTML, SVG, Mermaid, Graphviz or matplotlib, in several scripts."""

import numpy as np
import polars as pl

FEATURES = ('<img src=x>"&amp;\\N', "$a_1$ 価格 %%]|`b`")
CATEGORIES = ("</svg><i>", "שלום --> #35;", "[[x]] \\l")
CLASSES = ("<script>1</script>", "_Зачёт\\", "</style>$x$'")
TARGET = "{{ 7 * 7 }}<u>"


def odd_table():
    random = np.random.default_rng(0)
    size, kind = random.normal(size=300), random.integers(3, size=300)
    labels = np.array(CLASSES)[(kind + (size > 0)) % 3]
    return pl.DataFrame({FEATURES[0]: size, FEATURES[1]: np.array(CATEGORIES)[kind], TARGET: labels})
