"""From a program to a network: the registry of converters, and the walk that calls them."""
