"""Readers and writers of tabular files. Cell values are interpreted by `lvcnet.parsing`."""
