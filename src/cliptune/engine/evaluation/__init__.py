"""From test images to results: reading, features, the three shapes, the journal, the metrics."""
