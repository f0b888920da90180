"""The audit as one page that opens offline, and as the files beside it."""

import base64
import io
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sfp.core.files import write_atomic, write_json
from sfp.deploy.audit.findings import Subject, examine, slice_text
from sfp.deploy.scores import score_text
from sfp.report.page import template
from sfp.report.tables.formats import to_csv

SIDE = 168


def write_audit(
    subject: Subject, out: Path, about: dict[str, Any], **extras: Any
) -> dict[str, Any]:
    """`about` goes into audit.json. `extras` are a `comparison` or a `next_study`, for the page."""
    facts, numbers = examine(subject)
    facts |= about
    images = subject.images.assign(slice=[str(number or "") for number in numbers])
    values = {
        "facts": facts,
        "images": images.to_dict("records"),
        "picture": lambda row: _embedded(subject.picture(row)),
        "slice_text": slice_text,
        "score_text": score_text,
        "comparison": None,
        "next_study": None,
    } | extras
    section = template("audit_section.html.j2").render(values)
    write_atomic(
        out / "report.html", template("audit.html.j2").render(section=section, facts=facts)
    )
    first = ["path", "label", "predicted", "slice"]
    write_atomic(out / "images.csv", to_csv(images[[*first, *images.columns.drop(first)]]))
    write_json(out / "audit.json", facts)
    return facts | {"section": section}


def _embedded(pixels: np.ndarray) -> str:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    filter = Image.Resampling.NEAREST if image.width < SIDE / 3 else Image.Resampling.BICUBIC
    image.resize((SIDE, SIDE), filter).save(buffer, "JPEG", quality=85)
    return f"data:image/jpeg;base64,{base64.b64encode(buffer.getvalue()).decode()}"
