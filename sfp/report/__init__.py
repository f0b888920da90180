"""From finished runs to figures, tables, claims and the report. Nothing here imports torch.

`collect` reduces an experiment's runs to a small folder, which `results` reads. `tidy` turns that
into frames of estimates, whose intervals all come from `stats.intervals`, and `notes` words the
caveats. `figures`, `tables` and `page` only lay those out.
"""
