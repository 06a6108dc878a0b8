MISMATCH = ""


def is_plausible(m, w):
    return True
