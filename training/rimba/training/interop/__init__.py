"""Models from other tools in, and ours out. docs/interop.md is the manual.

scikit-learn's trees ── scikit ──────────────────────────── a Forest ──┐
other estimators ────── pipelines (skl2onnx) ─┐                        ├─ admission: check, then seal
an ONNX file ───────────────── importing ─────┴─ wrapping ── a graph ──┘

our estimators ── converters ── skl2onnx          a model file ── portable ── any ONNX host
"""
