"""The ways in which a case gives no value."""


class Skipped(Exception):
    def __init__(self, reason: str, whole_class: bool = False) -> None:
        super().__init__(reason)
        # Whether a `setup` that the class's other benchmarks share has raised it.
        self.whole_class = whole_class


class Absent(Skipped):
    def __init__(self) -> None:
        super().__init__("this version has no such parameters")


class Failed(Exception):
    """A failure that is already put into words."""


def reason(error: BaseException) -> str:
    text = " ".join(str(error).split())
    if not isinstance(error, Failed):
        text = f"{type(error).__name__}: {text}" if text else type(error).__name__
    return text[:400]
