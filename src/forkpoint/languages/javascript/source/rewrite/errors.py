"""The one error that the rewriter raises."""


class SourceError(Exception):
    """A script cannot run. `line` and `column` count from 1 in the text as it was written."""

    def __init__(self, message: str, line: int, column: int) -> None:
        super().__init__(message, line, column)
        self.message = message
        self.line = line
        self.column = column

    def __str__(self) -> str:
        return f"{self.message} (line {self.line}, column {self.column})"
