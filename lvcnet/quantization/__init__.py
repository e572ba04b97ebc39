"""Integer models: the quantization pass, and the reference for the int8 C export's arithmetic."""
