"""What a whole block does together: layouts, shared tiles, block loads and copies."""
