"""Sources of examples, and the files that scores and samples go to."""
