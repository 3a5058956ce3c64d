"""Pictures in, features out: encoders, the one loop over pictures, and the store."""
