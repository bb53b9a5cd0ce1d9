"""What is asked. Each type has a folder, of which only `encoding.py` bears on privacy."""
