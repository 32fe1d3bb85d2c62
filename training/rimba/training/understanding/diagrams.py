"""An outline in other tools' languages: JSON values, Mermaid and Graphviz. Users' names stay text in each."""

import re
from typing import Any

from rimba.training.understanding.outline import Box, Outline
from rimba.training.understanding.phrases import one_line

_MAX_LISTED = 6
_MERMAID_SPECIAL = re.compile(r"[!-'*+/:-@\[-`{-~]")
"""ASCII punctuation but for ( ) , - and the full stop. Even in quotes, most of it is markup there."""


def to_values(outline: Outline) -> dict[str, Any]:
    wording = outline.wording()
    rules = [
        {"rule": wording.rule(box.path), "prediction": box.prediction}
        | ({} if box.probability is None else {"probability": box.probability})
        | {"weight" if outline.unit == "weight" else "rows": box.rows, "share": box.share}
        for box in outline.leaves
    ]
    fidelity = outline.fidelity._asdict() if outline.fidelity else None
    return {"caption": outline.caption, "fidelity": fidelity, "rules": rules}


def to_mermaid(outline: Outline) -> str:
    def label(*lines: str) -> str:
        escaped = (_MERMAID_SPECIAL.sub(lambda mark: f"#{ord(mark[0])};", one_line(line)) for line in lines)
        return f'"{"<br>".join(escaped)}"'

    wording, lines = outline.wording(_MAX_LISTED), ["flowchart LR", f"  %% {outline.caption}"]
    for box in outline.boxes:
        text = label(*_lines(outline, box))
        lines.append(f"  n{box.number}{f'[{text}]' if box.is_leaf else f'({text})'}")
        if box.parent is not None:
            lines.append(f"  n{box.parent} -->|{label(wording.rule(box.step))}| n{box.number}")
    return "\n".join(lines)


def to_graphviz(outline: Outline) -> str:
    def label(*lines: str) -> str:
        escaped = (re.sub(r'["\\]', r"\\\g<0>", one_line(line)).replace("&", "&amp;") for line in lines)
        return '"' + "\\n".join(escaped) + '"'

    wording = outline.wording(_MAX_LISTED)
    lines = ["digraph tree {", f"  graph [rankdir=LR, label={label(outline.caption)}, fontname=Helvetica];"]
    lines += ["  node [shape=box, style=rounded, fontname=Helvetica];", "  edge [fontname=Helvetica];"]
    for box in outline.boxes:
        style = ', style=filled, fillcolor="#dff0e7"' if box.is_leaf else ""
        lines.append(f"  n{box.number} [label={label(*_lines(outline, box))}{style}];")
        if box.parent is not None:
            lines.append(f"  n{box.parent} -> n{box.number} [label={label(wording.rule(box.step))}];")
    return "\n".join([*lines, "}"])


def _lines(outline: Outline, box: Box) -> tuple[str, str]:
    return outline.outcome(box), outline.size(box)
