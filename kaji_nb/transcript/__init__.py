"""Events folded into blocks, and blocks rendered as HTML or text."""
