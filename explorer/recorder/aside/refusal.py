"""How an extra call is given up."""

from explorer.trace.model import CheckOutcome


class Refusal(BaseException):
    """It is raised through the user's code, whose `except Exception` must not catch it."""

    def __init__(self, outcome: CheckOutcome, detail: str = "") -> None:
        super().__init__(outcome, detail)
        self.outcome, self.detail = outcome, detail
