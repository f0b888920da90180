"""What every other package needs: errors, whole files, and the file system that holds them.

Nothing here knows about runs, datasets or studies.
"""
