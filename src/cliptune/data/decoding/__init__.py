"""From a file's bytes to the RGB picture that an encoder sees."""
