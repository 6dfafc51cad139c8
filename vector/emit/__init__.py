"""The small language in which every operation is written once, for all back ends.

An emitter is a Python function over `Value`s. Run under a compiler's builder it leaves code
behind; run under the interpreter it computes; run under the dry run it only finds its result type.
"""
