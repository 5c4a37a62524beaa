"""Reading files of answers and of items."""
