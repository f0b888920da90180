from sfp.planning.notices import announce, conclude, short_errors

__all__ = ["announce", "conclude", "short_errors"]
