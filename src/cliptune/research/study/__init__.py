"""`cliptune study`: five questions about a test-time method, each in a file of its own."""
