"""SavedModels, and scores and samples written to files."""
