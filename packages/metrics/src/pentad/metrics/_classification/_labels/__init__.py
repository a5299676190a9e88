"""Classification metrics of predicted labels."""
