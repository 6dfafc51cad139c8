"""Builders, and the registration of operations with each compiler.

Only this package imports a compiler's extension API.
"""
