"""What a value is: scalars, vectors, their arithmetic, and the compiler back ends."""
