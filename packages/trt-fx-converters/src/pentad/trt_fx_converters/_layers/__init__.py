"""The vocabulary that converters are written in: tensors with operators, and common layers."""
