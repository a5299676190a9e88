"""Binary, multiclass and multilabel classification metrics."""
