"""Other people's models and tables of predictions, with a file for each form.

A reader uses all of its input or says what it left. Where two readings are possible, it refuses
and names the flag that decides.
"""
