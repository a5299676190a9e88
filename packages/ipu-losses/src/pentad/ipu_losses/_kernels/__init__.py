"""The row kernels: one interface, and its back ends in C++, Triton and torch operators."""
