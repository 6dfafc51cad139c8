"""Comments that the emitters leave on lines of inline PTX, for inspection to find."""

EDGE = "// memspace.edge"  # an access on the rare path of a masked call
CHECK = "// memspace.check"  # an access made only to report a failed check
