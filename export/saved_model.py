"""Writes a model as the next numbered SavedModel version, for TF Serving.

tfflows-export --workdir=DIR --output=BASE
"""

from absl import flags

from . import launch

_WORKDIR = flags.DEFINE_string("workdir", None, "A run's folder, or a .keras file.", required=True)
_OUTPUT = flags.DEFINE_string("output", None, "The folder of versions.", required=True)


def main() -> None:
    import tfflows

    print(f"Exported {tfflows.load(_WORKDIR.value).export(_OUTPUT.value)}")


def start() -> None:
    launch(main)


if __name__ == "__main__":
    start()
