"""A classifier for one's own pictures: fitted, stored, loaded, used and exported."""
