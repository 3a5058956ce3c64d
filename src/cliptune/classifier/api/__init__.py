"""The classes and functions that `import cliptune` gives."""
