"""Programs that train and evaluate. They import tfflows only once their flags are good."""

import os
import re
import sys
import textwrap
from collections import defaultdict
from collections.abc import Callable
from types import ModuleType

from absl import app, flags


def _print_help(module: ModuleType) -> None:
    """A flag whose help begins "Topic: " is only named, under that topic."""
    topics = defaultdict(list)
    print(module.__doc__)
    for flag in flags.FLAGS.get_flags_for_module(module.__name__.replace("__main__", sys.argv[0])):
        if topic := re.match(r"(?:<.*?>: )?(\w+): ", flag.help):
            topics[topic[1]].append(f"--{flag.name}")
        else:
            print(f"  --{flag.name:<20} {flag.help}")
    if topics:
        print("\n--helpfull describes these too:")
    for name, members in topics.items():
        print(textwrap.fill(f"  {name:<22} {' '.join(members)}", 100, subsequent_indent=" " * 25))


def launch(main: Callable[[], None]) -> None:
    """Runs a program, with its own flags alone under `--help` and TensorFlow's logging off."""
    module = sys.modules[main.__module__]
    if {"-h", "-help", "--help", "--helpshort"} & set(sys.argv):
        _print_help(module)
        return

    def checked(argv: list[str]) -> None:
        if argv[1:]:
            sys.exit(f"Error: unexpected argument {argv[1]!r}. Flags look like --name=value.")
        os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
        from tfflows.errors import command

        with command():
            main()

    app.run(checked)
