"""The bundled YAML files: datasets/, trainers/<Name>/ and protocols/."""
