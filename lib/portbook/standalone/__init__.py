"""What portbook and a saved folder's predict.py both do. Each saved folder gets a copy.

So these files need only NumPy and Pillow, import nothing else of portbook, and run on Python 3.5.
"""


class Refusal(Exception):
    """Bad input. Its arguments are the cause and a fix."""

    def __str__(self) -> str:
        return "\nFix: ".join(self.args)
