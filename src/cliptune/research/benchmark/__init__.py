"""Times the fast path beside the plain one and beside the bare image encoder."""
