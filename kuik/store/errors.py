"""Why the registry does not do what a request asks."""


class Refusal(Exception):
    """An answer other than success, with the status and the code of the distribution API."""

    def __init__(self, status: int, code: str, message: str) -> None:
        super().__init__(message)
        self.status = status
        self.code = code


class Unavailable(Refusal):
    """The storage fails for now, which says nothing about what it has."""

    def __init__(self, message: str) -> None:
        super().__init__(503, "UNAVAILABLE", message)


class Stalled(Refusal):
    """The sender of a body has gone silent."""

    def __init__(self, message: str) -> None:
        super().__init__(408, "TIMEOUT", message)


class Full(Refusal):
    """The volume has no room for a write."""

    def __init__(self, message: str) -> None:
        super().__init__(507, "INSUFFICIENT_STORAGE", message)
