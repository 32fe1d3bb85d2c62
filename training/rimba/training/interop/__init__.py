"""Models from other tools in, and ours out. docs/interop.md is the manual.

scikit-learn's trees ── scikit ──────────────────────────── a Forest ──┐
other estimators ────── pipelines (skl2onnx) ─┐                        ├─ admission: check, then seal
an ONNX file ───────────────── importing ─────┴─ wrapping ── a graph ──┘

our estimators ── converters ── skl2onnx          a model file ── portable ── any ONNX host
"""

import warnings

# Importing skl2onnx 1.21 draws this from scikit-learn, and a user can do nothing about it.
warnings.filterwarnings("ignore", "Since version 1.10, it is not needed to import enable_iterative_imputer")
