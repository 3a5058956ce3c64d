"""What code that was written for Dassl and OpenAI's `clip` gets in their place."""
