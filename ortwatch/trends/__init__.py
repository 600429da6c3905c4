"""Follow each case over time, and find where its figures changed."""
