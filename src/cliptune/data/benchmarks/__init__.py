"""Public datasets: where they lie, how they are fetched and checked, and their shifts."""
