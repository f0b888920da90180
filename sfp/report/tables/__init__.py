"""Tables of a study: what each kind shows, and how it is written as CSV, Markdown and LaTeX.

No number is computed here. Each comes from `sfp.report.tidy`.
"""

from sfp.report.tables.files import render, write_summary, write_table
from sfp.report.tables.rendered import JudgedClaim, Rendered, Verdict

__all__ = ["JudgedClaim", "Rendered", "Verdict", "render", "write_summary", "write_table"]
