"""Methods used on pictures at hand, with no dataset, config or run folder."""
