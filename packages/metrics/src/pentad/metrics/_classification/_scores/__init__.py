"""Classification metrics of scores and probabilities."""
