"""What every command shares: flag parsing, one-line errors, progress bars and a quiet TensorFlow."""

import contextlib
import gc
import logging
import os
import sys
import tempfile
import textwrap
import warnings
from collections.abc import Callable, Iterator
from typing import Any, NoReturn

from absl import flags
from tqdm import tqdm

from keras_ssl.errors import Advice, InputError


class CommandError(Exception):
    """The command could not do its job, though its input was valid."""


def run_command(
    main: Callable[..., None], values: flags.FlagValues, description: str | None, takes_arguments: bool = False
) -> NoReturn:
    """Parse the command line into `values` and run `main`. A user's mistake exits with 2, a failure with 1."""
    try:
        if {"-h", "--help", "-help"} & set(sys.argv):
            print(_help(values, description or ""))
            sys.exit(0)
        if (arguments := values(sys.argv)[1:]) and not takes_arguments:
            raise InputError(f"Unexpected argument '{arguments[0]}'. Write flags as --name=value.")
        main(*arguments)
    except (InputError, flags.Error) as error:
        _fail(error, 2)
    except (CommandError, OSError) as error:
        _fail(error, 1)
    except MemoryError:
        _fail("Out of memory. Use fewer or smaller images, or a machine with more.", 1)
    except KeyboardInterrupt:
        _fail("Interrupted.", 130)
    sys.exit(0)


def define_inference_precision(values: flags.FlagValues) -> None:
    advice = "float32 (default), as the exports compute; bfloat16; or auto, the fastest here."
    flags.DEFINE_enum("precision", "float32", ("float32", "auto", "bfloat16"), advice, values)


def say(message: str) -> None:
    """Print a line without tearing a progress bar."""
    tqdm.write(message.encode(errors="backslashreplace").decode())
    sys.stdout.flush()


def progress_bar(title: str, total: float, **options: Any) -> tqdm:
    """A bar with the time left. A log file gets it as a line every 15 seconds, and not at all for a short job."""
    if sys.stderr.isatty():
        options |= {"delay": 0.5, "dynamic_ncols": True}
    else:
        options |= {"delay": 15, "mininterval": 15, "maxinterval": 60, "file": _WholeLines(), "ncols": 90}
    return tqdm(desc=title, total=total, unit=" images", unit_scale=True, leave=False, miniters=0, **options)


class _WholeLines:
    def write(self, text: str) -> None:
        if text.strip():
            print(text.strip(), file=sys.stderr)


def import_tensorflow() -> None:
    """Import TensorFlow and Keras without their start-up messages. Set TF_CPP_MIN_LOG_LEVEL=0 to see them."""
    os.environ["KERAS_BACKEND"] = "tensorflow"
    is_quiet = os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3") != "0"
    with native_stderr_hidden() if is_quiet else contextlib.nullcontext(), _kept_for_good():
        import keras  # noqa: F401
        import tensorflow as tf

        tf.config.list_physical_devices()
    if is_quiet:
        for name in ("tensorflow", "absl"):
            logging.getLogger(name).setLevel(logging.ERROR)
        warnings.simplefilter("ignore")
        warnings.simplefilter("once", Advice)
        warnings.showwarning = lambda message, *where, **more: say(str(message))


@contextlib.contextmanager
def _kept_for_good() -> Iterator[None]:
    """The garbage collector would search a million imported objects again and again, and at last at the exit."""
    is_first = "tensorflow" not in sys.modules
    gc.disable()
    try:
        yield
    finally:
        if is_first:
            gc.freeze()
        gc.enable()


@contextlib.contextmanager
def native_stderr_hidden() -> Iterator[None]:
    """Some of TensorFlow's C++ messages ignore its log level, so the file descriptor itself is turned aside."""
    terminal = os.dup(2)
    with tempfile.TemporaryFile() as sink:
        os.dup2(sink.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(terminal, 2)
            os.close(terminal)


def _help(values: flags.FlagValues, description: str) -> str:
    lines = [description.strip(), "", "Flags:"]
    for name in values:
        # absl adds its own advice to a repeatable flag's, on an indented line.
        first, *more = values[name].help.partition(";\n ")[0].splitlines()
        lines.append(textwrap.fill(f"  {'--' + name:14}{first}", 100, subsequent_indent=" " * 16))
        lines += [" " * 18 + line for line in more]
    return "\n".join(lines)


def _fail(message: object, status: int) -> NoReturn:
    print(f"Error: {message}", file=sys.stderr)
    sys.exit(status)
