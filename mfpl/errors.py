"""The errors that users see as a message, not as a traceback."""


class InputError(ValueError):
    """A setting, equation or file that mfpl cannot use. The message names the cause."""


class BlowUpError(ArithmeticError):
    """A simulation or a training run produced infinite or NaN values."""


class RangeWarning(UserWarning):
    """A state has left the range that a correction was trained on."""
