"""Adapters for Lightning, the Hugging Face `Trainer`, scikit-learn and `DataLoader`."""
