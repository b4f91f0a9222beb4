"""`map`: one independent turn for each item of a column."""
