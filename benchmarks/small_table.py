"""tfflows's defaults against zuko flows that are tuned on the same validation rows.

python -m benchmarks.small_table --data=SOURCE
"""

import copy
import math
import tempfile
import time

import torch
import zuko
from absl import app, flags

from tfflows import errors
from tfflows.data import sources
from tfflows.training import run
from tfflows.training.settings import Settings

_DATA = flags.DEFINE_string("data", None, "A numeric table.", required=True)

CANDIDATES = [  # family, transforms, hidden units, learning rate, weight decay
    ("MAF", 3, (64, 64), 2e-3, 0.0),
    ("MAF", 5, (128,), 2e-3, 0.3),
    ("MAF", 3, (256,), 3e-3, 1.0),
    ("MAF", 8, (64,), 3e-3, 1.0),
    ("NICE", 8, (32, 32), 2e-3, 0.3),
    ("NSF", 3, (64,), 2e-3, 0.3),
]
PATIENCE = 10  # epochs, before each of two cuts in the rate and the stop


def fit(splits: dict[str, torch.Tensor], candidate: tuple) -> tuple[float, float]:
    """Returns the best validation log-likelihood, and that model's on the test rows."""
    family, transforms, hidden, rate, decay = candidate
    torch.manual_seed(0)
    train = splits["train"]
    flow = getattr(zuko.flows, family)(
        train.shape[1], transforms=transforms, hidden_features=hidden
    )
    optimizer = torch.optim.AdamW(flow.parameters(), rate, weight_decay=decay, fused=True)
    score = torch.no_grad()(lambda split: float(flow().log_prob(splits[split]).mean()))
    best, state, stale, cuts = -math.inf, flow.state_dict(), 0, 0
    for _ in range(500):
        for rows in torch.randperm(len(train)).split(128):
            optimizer.zero_grad()
            (-flow().log_prob(train[rows]).mean()).backward()
            torch.nn.utils.clip_grad_norm_(flow.parameters(), 10)
            optimizer.step()
        stale += 1
        if (now := score("val")) > best:
            best, state, stale = now, copy.deepcopy(flow.state_dict()), 0
        if stale == PATIENCE:
            flow.load_state_dict(state)
            optimizer.param_groups[0]["lr"] /= 4
            stale, cuts = 0, cuts + 1
        if cuts == 3:
            break
    flow.load_state_dict(state)
    return best, score("test")


def main(_: list[str]) -> None:
    with tempfile.TemporaryDirectory() as folder, errors.command():
        run.train(Settings(_DATA.value, folder))
    tables = sources.open_source(_DATA.value)
    columns = sources.choose_columns(tables["train"], (), (), None)
    splits = {
        name: torch.tensor(part.x) for name, part in sources.load_splits(tables, columns, 0).items()
    }
    center, spread = splits["train"].mean(0), splits["train"].std(0)
    splits = {name: (x - center) / spread for name, x in splits.items()}
    results = []
    for candidate in CANDIDATES:
        began = time.monotonic()
        val, test = (value - float(spread.log().sum()) for value in fit(splits, candidate))
        print(f"zuko {candidate}: validation {val:.2f}, {time.monotonic() - began:.0f} s")
        results.append((val, test))
    print(f"zuko, best on validation: test log-likelihood {max(results)[1]:.2f}")


if __name__ == "__main__":
    app.run(main)
