"""Post-training quantization: measures a float network on data, and plans its Q/DQ layers."""
