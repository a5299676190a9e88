"""The compiled TensorFlow operators, through which the C++ core is called."""
