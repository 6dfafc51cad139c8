"""The release number, which is also part of every cache key."""

VERSION = "0.1.0"
