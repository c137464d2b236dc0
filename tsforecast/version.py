"""The release, which is also known where the source runs without package metadata."""

VERSION = "0.3.0"
