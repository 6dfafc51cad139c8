"""A policy that lives in another file than the cached functions."""

import os

import memspace as ms

chosen = ms.Load(ms.float32, int(os.environ.get("CHOSEN_SIZE", 4)))
