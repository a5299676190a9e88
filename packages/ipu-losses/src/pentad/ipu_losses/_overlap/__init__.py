"""Dice and Tversky losses, which compare a predicted mask with its target as a whole."""
