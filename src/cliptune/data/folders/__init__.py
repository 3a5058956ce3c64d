"""Finds the pictures in a user's folders, and what the folders say of them."""
