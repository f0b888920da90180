ROLES = ("path", "label", "split", "env", "attribute", "subject")  # of a source's columns
