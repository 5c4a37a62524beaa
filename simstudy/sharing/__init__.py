"""Packing a study into one file that works on a colleague's machine."""
