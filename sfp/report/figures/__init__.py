"""Pictures and their captions. Numbers and intervals come from `sfp.report.tidy`, never from here.

`kinds` lists the function that draws each kind of figure. Such a function takes a `Source`, divides
its rows into panels, has seaborn draw them on a `Canvas`, and returns what the caption should say.
"""
