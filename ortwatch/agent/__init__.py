"""Measure models from inside a target. This is the only code that runs there.

It needs only Python 3.8 and the standard library. Its files are sent as one flat folder under another package name, so
its imports are relative.
"""
