"""The exception for invalid user input."""


class UserError(Exception):
    """Invalid input. The message names the file or option and the cause. Commands print it without a traceback."""
