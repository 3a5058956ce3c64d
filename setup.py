"""Maps the three top-level plugin folders into the package. The rest is in pyproject.toml."""

from setuptools import find_packages, setup

PLUGIN_FOLDERS = {f"cliptune.{name}": name for name in ("trainers", "datasets", "configs")}

setup(
    packages=[*find_packages("src"), *PLUGIN_FOLDERS],
    package_dir={"cliptune": "src/cliptune", **PLUGIN_FOLDERS},
    package_data={
        "": [
            "py.typed",
            "**/*.yaml",
            "**/*.json",
            "**/*.txt",
            "**/*.csv",
            "**/*.html",
            "**/*.css",
            "**/*.js",
            "**/*.svg",
            "**/*.safetensors",
        ]
    },
)
