"""One run from settings to a run folder: data, training, evaluation, record."""
