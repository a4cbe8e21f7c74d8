import functools

import serve

SENTENCES = ["How fast is it?", "A model may get slower while its answers stay the same."]
# asv runs `setup` again before every call.
load = functools.cache(serve.Embedder)


class Serving:
    def setup(self) -> None:
        self.embedder = load()

    def time_embed(self) -> None:
        self.embedder.embed(SENTENCES)
