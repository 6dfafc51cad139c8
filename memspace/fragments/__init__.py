"""Matrix fragments: a warp's share of a tensor-core operand, how it moves and is multiplied."""
