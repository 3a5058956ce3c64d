"""Reading CLIP's vocabulary is most of the time of loading the toy, so the tests read it once."""

import open_clip

_build, _built = open_clip.SimpleTokenizer.__init__, {}


def build_once(tokenizer, *arguments, **settings):
    if (key := repr((arguments, settings))) not in _built:
        _build(tokenizer, *arguments, **settings)
        _built[key] = vars(tokenizer).copy()
    vars(tokenizer).update(_built[key])
