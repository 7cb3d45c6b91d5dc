"""What a finished run says of itself."""

from typing import Any

from tfflows.models.reverse_kl import ReverseKL

_DRAWS = 100_000


def of_importance(flow: ReverseKL) -> dict[str, Any]:
    """Returns the metrics of a run that matched a target."""
    found = flow.importance(_DRAWS)
    return {
        "log_normalizer": found.log_normalizer,
        "log_normalizer_standard_error": found.standard_error,
        "effective_sample_size": found.effective_sample_size,
        "elbo": found.elbo,
        "importance_draws": found.draws,
    }


def lines(metrics: dict[str, Any]) -> list[str]:
    """Returns a line for the run's end, and one for each main figure."""
    is_estimate = metrics["likelihood"] == "estimate"
    kind = (
        ", an estimate"
        if is_estimate
        else ""
        if metrics["likelihood"] == "exact"
        else ", a lower bound"
    )
    figures = {
        "test_log_likelihood": ("Test log-likelihood", f" nats an example{kind}"),
        "test_bits_per_dim": ("Test bits/dim", f", an {'estimated ' * is_estimate}upper bound"),
        "test_elbo": ("Test ELBO", " nats an example"),
        "test_accuracy": ("Test accuracy", ""),
        "log_normalizer": ("Log-normaliser", ", by importance sampling"),
    }
    said = ["Stopped after {steps:,} steps and {train_seconds:.0f} s: {stopped}".format(**metrics)]
    for name, (title, unit) in figures.items():
        if name in metrics:
            own = f"{name.removeprefix('test_')}_standard_error"
            error = metrics.get(own, metrics["standard_error"])
            said.append(f"{title}: {metrics[name]:.4f} +/- {error:.4f}{unit}")
    if "effective_sample_size" in metrics:
        said.append(f"Effective sample size: {metrics['effective_sample_size']:,.0f} of {_DRAWS:,}")
    return said
