"""`predict --fast`: cheaper models answer first, and pass on what they might get wrong."""
