"""The errors that blame the input or the machine, and not the program."""

from collections.abc import Collection


class InputError(ValueError):
    """Data or settings that cannot be used. The command line prints it and exits with status 2."""


class FileError(InputError):
    """Names its file already."""


class WriteError(OSError):
    """A run could not go on writing, as on a full disk."""

    def __init__(self, path: object, cause: object) -> None:
        super().__init__(
            f"cannot write {path}: {cause}. Finished checkpoints are kept, and running it again "
            "resumes from the newest"
        )


class TrainingWarning(UserWarning):
    """A run's score may not mean what it seems to."""


def in_file(path: object, message: str) -> InputError:
    return FileError(f"{path}: {message}")


def check_option(name: str, value: object, allowed: Collection[object]) -> None:
    if value not in allowed:
        raise InputError(f"{name} must be one of {', '.join(map(str, allowed))}, not {value!r}")


def check_heads(heads: int, width: int) -> None:
    if width % heads:
        raise InputError(f"{heads} heads do not divide the hidden width {width}")


def check_positive(**counts: int) -> None:
    for name, count in counts.items():
        if count < 1:
            raise InputError(f"{name} must be at least 1, not {count}")
