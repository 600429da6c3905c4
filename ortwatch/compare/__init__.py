"""Choose each case's reference build, start it, and compare the two."""
