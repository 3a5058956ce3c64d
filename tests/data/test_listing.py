import subprocess
import sys

import pytest
from data.helpers import encoded, put
from PIL import Image

from cliptune import CliptuneError
from cliptune.data import find_images


def test_images_are_found_and_junk_is_not(tmp_path):
    images = ["A.JPG", "b/crème brûlée.png", "b/deep/c.TIFF", "no extension", "phone.HEIC"]
    put(tmp_path, *images, "._A.JPG", "__MACOSX/b/x.png", ".ipynb_checkpoints/x.png", "Thumbs.db")
    put(tmp_path, "README.md", ".DS_Store", "b/BMW.txt", content="BMW is a make of car")
    assert find_images(tmp_path) == [tmp_path / name for name in images]


def test_without_an_extension_pictures_count_and_documents_do_not(tmp_path):
    pictures = ["BMP", "GIF", "JPEG", "PNG", "TIFF", "WEBP"]
    for format in (*pictures, "EPS", "ICO", "PDF"):
        put(tmp_path, format, content=encoded(Image.new("RGB", (16, 16)), format))
    put(tmp_path, "paper.pdf", "weights.h5", "film.mpg", "P1", content="P1 is the first")
    put(tmp_path, "too large", content="P5 20000 20000 255\n")
    assert [file.name for file in find_images(tmp_path)] == [*pictures, "too large"]


def test_links_are_followed_but_not_in_a_circle(tmp_path):
    put(tmp_path, "store/a.png", "photos/cat/b.png")
    photos = tmp_path / "photos"
    (photos / "dog").symlink_to(tmp_path / "store")
    (photos / "cat/up").symlink_to(tmp_path)
    assert find_images(photos) == [photos / "cat/b.png", photos / "dog/a.png"]


def test_a_missing_folder_is_named(tmp_path):
    with pytest.raises(CliptuneError, match="nowhere"):
        find_images(tmp_path / "nowhere")


def test_the_package_does_not_import_torch():
    code = "import sys, cliptune.data; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
