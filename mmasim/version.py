"""The release number, which fixtures and reports record."""

__version__ = "0.1.0"
