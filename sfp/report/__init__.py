"""Statistics, figures, tables and the HTML report. No torch."""
