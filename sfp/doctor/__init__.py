"""`sfp doctor`: the checks of a site and a device that can be made before a study is launched.

`command` runs them. Each other file yields the findings of one kind.
"""
