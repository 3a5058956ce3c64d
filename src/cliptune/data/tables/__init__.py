"""Files that list pictures, classes or names: people's own, and those of labelling tools."""
