"""What the sections of mulligan.yaml share."""


class Seconds(float):
    """A duration, written with its unit."""


class Bytes(float):
    """A size, written with its unit."""


class BadValue(ValueError):
    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key}: {problem}")
