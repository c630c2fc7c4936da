"""Files as people save them in, and tables out."""
