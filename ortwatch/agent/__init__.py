"""The only code that runs inside a target.

It needs Python 3.8 and the standard library, and travels under another package name, so its imports are relative.
"""
