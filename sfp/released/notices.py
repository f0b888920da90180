from sfp.planning.notices import announce, conclude, short_errors
