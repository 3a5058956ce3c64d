"""The frozen releases: v1/, v2/ and so on."""

import json
from pathlib import Path

import numpy as np
import onnxruntime
from PIL import Image

import cliptune

RELEASES = sorted(Path(__file__).parent.glob("v[0-9]*"))


def stored(release, name):
    return json.loads((release / name).read_text())


def python_answers(path, folder):
    """Each picture's answer from `Classifier.load`, with all its numbers."""
    pictures = sorted(Path(folder).glob("*/*"))
    predictions = cliptune.Classifier.load(path).predict(pictures)
    return {
        picture.as_posix(): {
            "name": one.name,
            "numbers": dict(one.top(len(one.classnames)))
            | {"probability": one.probability, "familiarity": one.familiarity},
        }
        for picture, one in zip(pictures, predictions, strict=True)
    }


def exported_answers(path):
    """An ONNX file's metadata, and its outputs for the test pictures."""
    session = onnxruntime.InferenceSession(path)
    height, width = session.get_inputs()[0].shape[1:3]
    pictures = sorted(Path("pictures/test").glob("*/*"))
    pixels = np.stack([Image.open(one).convert("RGB").resize((width, height)) for one in pictures])
    names = ["probabilities", "familiarity"]
    outputs = [values.tolist() for values in session.run(names, {"pixels": pixels})]
    metadata = dict(sorted(session.get_modelmeta().custom_metadata_map.items()))
    return {"metadata": metadata, **dict(zip(names, outputs, strict=True))}
